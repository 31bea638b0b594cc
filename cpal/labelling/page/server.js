// The page with `cpal label` behind it. Acts wait in the browser's storage until the server has them on its disk.

const POLL_MS = 1000;
const QUICK_POLL_MS = 150;
const PATIENCE_MS = 8000;
const MOST_ACTS_SENT = 200;
const LOST = "The page has lost the server. Start cpal label again, and open the address that it prints.";
const RESTARTED = "cpal label was started again. Open the new address that it printed.";
const KEY = new URLSearchParams(location.search).get("key");
const address = (path, query = {}) => `/${path}?${new URLSearchParams({ ...query, key: KEY })}`;

/** Rejects with words for a person. */
async function post(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const request = { method: "POST", headers, body: JSON.stringify(body), priority: "high", signal };
  const response = await fetch(address(path), request).catch(() => Promise.reject(LOST));
  if (response.status === 403) throw RESTARTED;
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw reply.problem ?? "The server has failed. Its terminal may say why.";
  return reply;
}

class ServerBackend {
  storageKey = `cpal/${DATA.code}`;
  canAnswer = true;
  /** The question on the stage, if any. */
  showing = null;
  #view = DATA.view;
  /** In order. Those that an earlier load of the page left behind come first. */
  #outbox = [];
  /** A question that has been answered elsewhere. */
  #answeredElsewhere = null;
  #wake = () => {};

  start() {
    const leftBehind = kept.keys(this.#keyOf("")).flatMap((key) => kept.read(key) ?? []);
    this.#outbox = leftBehind.toSorted((a, b) => a.time - b.time);
    document.addEventListener("visibilitychange", () => this.#wake());
    window.addEventListener("storage", ({ key }) => key === `${this.storageKey}/history` && this.#wake());
    window.addEventListener("beforeunload", (event) => this.#outbox.length && !kept.works && event.preventDefault());
    $("download").href = address("export");
    this.#render();
    this.#keepInStep();
  }

  get classes() {
    const classes = [...this.#view.classes];
    for (const { label } of this.#outbox) {
      const isNew = typeof label === "string" && !classes.some(({ name }) => canonical(name) === canonical(label));
      if (isNew) classes.push({ id: label, name: label, examples: [] });
    }
    return classes;
  }

  get questions() {
    const unsent = this.#outbox.filter(({ kind }) => kind !== "undo").flatMap(({ items }) => items);
    return this.#view.questions.filter(({ item }) => !unsent.includes(item));
  }

  get isDone() {
    return this.#view.is_done && !this.#outbox.length;
  }

  get waitingText() {
    return this.canAnswer ? this.#view.activity : "";
  }

  get costOfAClass() {
    return this.#view.cost_of_a_class;
  }

  picture = (item, size) => address(`pictures/${item}`, { size });
  isSaved = (receipt) => !this.#outbox.some((act) => act.name === receipt);
  isOver = (question) => this.isDone || question === this.#answeredElsewhere;
  /** A check needs its answers in the order of the draws, so a question that was passed over comes next. */
  questionAfter = () => undefined;

  #keyOf = (name) => `${this.storageKey}/outbox/${name}`;

  /** Returns a receipt, for `isSaved` and an undo. */
  send(fields) {
    const time = Math.max(Date.now(), (this.#outbox.at(-1)?.time ?? 0) + 1);
    const act = { ...fields, name: randomToken(), time };
    this.#outbox.push(act);
    kept.write(this.#keyOf(act.name), act);
    this.#renderSaving();
    this.#wake();
    return act.name;
  }

  #forgetSaved(acts) {
    this.#outbox = this.#outbox.filter((act) => !acts.includes(act));
    for (const { name } of acts) kept.remove(this.#keyOf(name));
  }

  async #keepInStep() {
    for (;;) {
      await this.#sync();
      if (this.#outbox.length && this.canAnswer) continue;
      const isWaiting = this.canAnswer && (this.isDone ? !this.#view.export : !this.showing && answering.isActive);
      await new Promise((resolve) => {
        this.#wake = resolve;
        setTimeout(resolve, isWaiting ? QUICK_POLL_MS : POLL_MS);
      });
    }
  }

  async #sync() {
    const acts = this.#outbox.slice(0, MOST_ACTS_SENT);
    const { showing } = this;
    const coversAll = acts.length === this.#outbox.length;
    const question = showing && { item: showing.item, turn: showing.turn };
    const reply = await post("sync", { acts, showing: question }, AbortSignal.timeout(PATIENCE_MS)).catch((trouble) => {
      const waiting = this.#outbox.length
        ? ` This browser keeps your last ${counted(this.#outbox.length, "answer")}.`
        : "";
      showTrouble(trouble + waiting);
    });
    this.canAnswer = Boolean(reply);
    if (reply) {
      this.#forgetSaved(acts);
      this.#view = reply.view;
      if (coversAll && !reply.is_open) this.#answeredElsewhere = showing;
      answering.forget(reply.not_taken);
      gallery.forget(reply.not_taken);
      if (reply.notices.length) notify(reply.notices.join(" "), 2 * NOTICE_MS);
      showTrouble(reply.view.problem);
    }
    this.#render();
  }

  async gallery() {
    while (this.#outbox.length && this.canAnswer) await new Promise((resolve) => setTimeout(resolve, QUICK_POLL_MS));
    const snapshot = await post("galleries", {}).catch(notify);
    const tiles = (group, start, end) => post(`galleries/${snapshot.number}`, { group, start, end }).catch(notify);
    return snapshot && { ...snapshot, tiles };
  }

  async rename(old, name, merge) {
    await post("rename", { old, new: name, merge }).catch(notify);
    this.#wake();
  }

  #renderSaving() {
    const state = this.#outbox.length ? "Saving…" : "Saved";
    $("saving").textContent = $("saving").title = this.canAnswer ? state : "Offline";
    $("saving").toggleAttribute("data-busy", !this.canAnswer || this.#outbox.length > 0);
  }

  #render() {
    const { line, export: exported } = this.#view;
    $("count").textContent = line.answered;
    $("left").textContent = line.left;
    $("progress").value = line.share;
    $("bound-name").textContent = line.target;
    $("bound-value").textContent = line.bound;
    $("bound").title = line.details;
    document.body.toggleAttribute("data-done", this.isDone);
    $("finish-title").textContent = "The folder is done";
    $("download").hidden = !exported;
    redraw($("finish"), [exported, this.#view.problem], () => {
      const sentences = exported?.sentences ?? (this.#view.problem ? [] : ["Writing the labels…"]);
      const row = (cells) => make("tr", {}, ...cells.map((cell) => make("td", {}, cell)));
      $("finish-text").replaceChildren(...sentences.map((sentence) => make("p", {}, sentence)));
      $("finish-table").replaceChildren(...(exported?.table ?? []).map(row));
    });
    this.#renderSaving();
    update();
  }
}

const backend = new ServerBackend();
