// Answering one image after another: which is on the stage, the last answers, and undo.

const REMEMBERED = 200;
const IN_SIGHT = 24;
/** The longest gap within a double click or tap. */
const DOUBLE_CLICK_MS = 500;
const RETRY_PICTURE_MS = 3000;

const isAnswer = (entry) => Boolean(entry) && "label" in entry;
const isSame = (a, b) => a?.item === b?.item && a?.turn === b?.turn && isAnswer(a) === isAnswer(b);

class Answering {
  /** A question, or else an answer that is being changed, which also has a `label`. */
  current = null;
  isActive = true;
  stage = new Stage((item) => this.#passOver(item));
  #clickedAt = -Infinity;
  #broken = new Set();
  #historyKey = `${backend.storageKey}/history`;
  /** The latest first. A change has the label from `before` it. */
  #history = kept.read(this.#historyKey) ?? [];

  constructor() {
    $("back").onclick = () => this.browse(-1);
    $("forward").onclick = () => this.browse(1);
    window.addEventListener("storage", ({ key }) => {
      if (key === this.#historyKey) this.#history = kept.read(key) ?? [];
    });
  }

  get #questions() {
    return backend.questions.filter(({ item }) => !this.#broken.has(item));
  }

  /** Each image once. One that is being asked about again is left out, so that its first answer sways nobody. */
  get #recent() {
    const items = new Set([...backend.questions, backend.showing ?? {}].map(({ item }) => item));
    const latest = this.#history.filter(({ item }) => !items.has(item) && items.add(item)).slice(0, IN_SIGHT);
    return latest.filter(({ label }) => label === CANT_TELL || classOf(label)); // its class may have been merged away
  }

  setActive(isActive) {
    this.isActive = isActive;
    this.show(this.current);
  }

  show(entry) {
    this.current = entry ?? null;
    backend.showing = isAnswer(entry) ? null : this.current;
    this.stage.show(this.isActive ? (entry?.item ?? null) : null);
    picker.reset();
    this.#render();
  }

  /** After the backend has changed. A question stays on the stage until it is answered, here or elsewhere. */
  update() {
    if (!this.isActive) return;
    const isOver = backend.showing ? backend.isOver(backend.showing) : !this.current;
    const [next] = this.#questions;
    if (isOver && (next || this.current)) this.show(next);
    else this.#render();
  }

  pick(label, event) {
    const entry = this.current;
    const isClick = event.type === "click" && event.detail > 0;
    const isDouble = isClick && event.timeStamp - this.#clickedAt < DOUBLE_CLICK_MS;
    if (!entry) return false;
    if (isDouble || !this.stage.wasSeenBy(event)) {
      notify("Too soon for this picture, so it was not counted.", 1500);
      return false;
    }
    if (isClick) this.#clickedAt = event.timeStamp;
    const { item, turn, path, suggestion, disputed } = entry;
    const isChange = isAnswer(entry);
    const next = backend.questionAfter(entry);
    const change = isChange && { kind: "change", shown: [classesAmong([entry.label])] };
    const receipt = backend.send({ kind: "answer", items: [item], label, turn, ...change });
    const before = isChange ? { before: entry.label } : {};
    this.#remember([{ item, turn, path, suggestion, disputed, label, receipt, ...before }, ...this.#history]);
    this.show(next ?? this.#questions[0]);
    picker.render();
    return true;
  }

  /** The image comes back on the stage. */
  undo() {
    const [last, ...earlier] = this.#history;
    if (!last) return notify("There is nothing to undo.", 1500);
    const { label, receipt, before, ...question } = last;
    const { item, turn, disputed } = question;
    const wasChange = "before" in last;
    this.#remember(earlier);
    // The answer to a repeated question is a vote, which stays. It can only be changed.
    if (turn && !disputed.length && !wasChange) return this.show({ ...question, label });
    backend.send({ kind: "undo", items: [item], undoes: receipt, turn: wasChange ? 0 : turn });
    this.show(wasChange ? { ...question, label: before } : question);
  }

  /** Through the last answers, and on through the questions. */
  browse(step) {
    const line = [...this.#recent.toReversed(), ...this.#questions];
    const place = line.findIndex((entry) => isSame(entry, this.current));
    const from = place < 0 ? this.#recent.length : place;
    if (from + step >= 0) this.show(line[from + step] ?? this.#questions[0]);
  }

  /** Leave an answer as it is. */
  resume() {
    if (isAnswer(this.current)) this.show(this.#questions[0]);
  }

  /** These were corrected in the gallery or answered elsewhere, so the strip would show what no longer holds. */
  forget(items) {
    const gone = new Set(items);
    this.#remember(this.#history.filter(({ item }) => !gone.has(item)));
    if (isAnswer(this.current) && gone.has(this.current.item)) this.current = null;
  }

  #remember(history) {
    // A new class has its name for a label until it has an id, which outlasts a renaming.
    const withId = (entry) => ({ ...entry, label: classOf(entry.label)?.id ?? entry.label });
    this.#history = history
      .slice(0, REMEMBERED)
      .map((entry) => (typeof entry.label === "string" ? withId(entry) : entry));
    kept.write(this.#historyKey, this.#history);
  }

  #passOver(item) {
    if (backend.canAnswer)
      notify(`${this.current.path || "This image"} cannot be shown, so it is passed over for now.`);
    this.#broken.add(item);
    setTimeout(() => this.#broken.delete(item), RETRY_PICTURE_MS);
    this.show(this.#questions[0]);
  }

  #render() {
    const entry = this.current;
    const isFinished = !entry && backend.isDone;
    $("finish").hidden = !isFinished;
    $("empty").textContent = entry ? "" : backend.waitingText;
    $("caption").textContent = entry?.path ?? "";
    this.stage.preload(this.#questions.map(({ item }) => item));
    if (this.isActive) picker.hint(...this.#hint(entry));
    this.#renderRecent();
  }

  #hint(entry) {
    if (!entry) return ["", ""];
    if (isAnswer(entry)) return ["Choose another class, or press Esc", `You said ${labelName(entry.label)}`];
    if (entry.disputed.length)
      return ["Answers differ, and yours settles it", entry.disputed.map(labelName).join(" or ")];
    if (entry.suggestion === null) return ["Without the model’s suggestion", "What is this?"];
    return ["The model suggests", labelName(entry.suggestion), entry.suggestion];
  }

  #renderRecent() {
    const rows = this.#recent.map((entry) => ({
      entry,
      name: labelName(entry.label),
      isSaved: backend.isSaved(entry.receipt),
      isCurrent: isSame(entry, this.current),
    }));
    const pictures = new Map([...$("recent").querySelectorAll("img")].map((image) => [image.item, image]));
    const row = ({ entry, name, isSaved, isCurrent }) => {
      const image = pictures.get(entry.item) ?? Object.assign(thumbnail(entry.item), { item: entry.item });
      const properties = { onclick: () => this.show(entry), tabIndex: -1, ariaCurrent: isCurrent ? "true" : null };
      const button = make("button", properties, image, nameOf(name));
      button.toggleAttribute("data-saved", isSaved);
      return make("li", {}, button);
    };
    redraw($("recent"), rows, () => $("recent").replaceChildren(...rows.map(row)));
  }
}
