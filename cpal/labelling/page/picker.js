// The list of classes with its text box, and the dialog that confirms a new one. The model has no say in its order.

const FEW_CLASSES = 8;
const EXAMPLES_IN_ROW = 3;

/** A label is a class's id, the name of one that has no id yet, or `CANT_TELL`. */
function classOf(label) {
  const isNamed = ({ name }) => typeof label === "string" && canonical(name) === canonical(label);
  return backend.classes.find(({ id }) => id === label) ?? backend.classes.find(isNamed);
}

const labelName = (label) => (label === CANT_TELL ? "can’t tell" : (classOf(label)?.name ?? "a former class"));
const classesAmong = (labels) => labels.filter((label) => label !== CANT_TELL && label !== undefined);
const thumbnail = (item) =>
  make("img", { loading: "lazy", alt: "", draggable: false, src: backend.picture(item, "small") });

/** Ask for a class's name. `accept` gets it with the event, and returns whether the dialog may close. */
function askForName({ title, name, note, button, accept }) {
  const dialog = $("naming");
  const input = dialog.querySelector("input");
  const openedAt = performance.now();
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("p").textContent = note;
  dialog.querySelector("button span").textContent = button;
  dialog.querySelector("button").onclick = () => dialog.close();
  dialog.querySelector("form").onsubmit = (event) => {
    event.preventDefault();
    if (event.timeStamp - openedAt < GLANCE_MS) return; // a double Enter confirms nothing
    const typed = tidy(input.value);
    if (["", "?"].includes(canonical(typed))) notify("That cannot name a class: ? means “can’t tell”.");
    else if (accept(typed, event)) dialog.close();
  };
  input.value = name;
  if (!dialog.open) dialog.showModal();
}

class Picker {
  keys = new Map();
  /** The classes in the list, with null for the row that makes a new one. */
  #rows = [];
  #marked = -1;
  #buttons = new Map();
  #suggestion = null;
  #scrolledTo = 0;

  /** `onPick` gets a label and its event, and returns whether it took them. */
  constructor(onPick) {
    this.onPick = onPick;
    $("search").oninput = () => this.#search();
    $("add").onclick = () => this.confirmNew();
    $("skip").onclick = (event) => onPick(CANT_TELL, event);
    $("hint").onclick = (event) => this.takeSuggestion(event);
    $("choices").onpointerleave = () => this.#showExamples();
    $("choices").onscroll = () => {
      if (!this.text) this.#scrolledTo = $("choices").scrollTop;
    };
  }

  get text() {
    return $("search").value.trim();
  }

  /** For another picture. */
  reset(text = "") {
    $("naming").close();
    $("search").value = text;
    this.#search();
  }

  /** The box above the list. It is a button only with a suggestion, but keeps its size, so that nothing moves. */
  hint(kind, text, suggestion = null) {
    $("hint-kind").textContent = kind;
    $("hint-text").textContent = $("hint-text").title = text;
    $("hint").disabled = suggestion === null;
    this.#suggestion = suggestion;
    if (!$("choices").matches(":hover")) this.#showExamples();
  }

  takeSuggestion(event) {
    if (this.#suggestion !== null) this.onPick(this.#suggestion, event);
  }

  takeMarked(event) {
    const row = this.#rows[this.#marked];
    if (row === null) this.confirmNew();
    else if (row) this.onPick(row.id, event);
  }

  moveMark(step) {
    this.#marked = clamp(this.#marked + step, 0, $("choices").children.length - 1);
    this.render();
    $("choices").children[this.#marked]?.scrollIntoView({ block: "nearest" });
    this.#showExamples();
  }

  confirmNew() {
    nameStart.beforeNewClass();
    const nearest = this.text && this.#rows.find(Boolean);
    const others = nearest
      ? `There is already “${nearest.name}”.`
      : `There ${describeClassCount(backend.classes.length)} so far.`;
    askForName({
      title: "Add a new class?",
      name: this.text,
      note: `${others} ${backend.costOfAClass}`,
      button: "Add",
      accept: (name, event) => this.onPick(classOf(name)?.id ?? name, event),
    });
  }

  #search() {
    this.#marked = this.text ? 0 : -1;
    this.render();
    $("choices").scrollTop = this.text ? 0 : this.#scrolledTo;
    this.#showExamples();
  }

  render() {
    const list = $("choices");
    const { classes } = backend;
    redraw(list, [classes, this.text], () => {
      this.keys = hotKeys(classes);
      this.#rows = this.#findRows(classes);
      const buttons = this.#rows.map((each) => (each ? this.#button(each) : this.#newButton()));
      const isInPlace =
        buttons.length === list.children.length && buttons.every((each, row) => each === list.children[row]);
      if (!isInPlace) list.replaceChildren(...buttons);
      list.toggleAttribute("data-few", classes.length <= FEW_CLASSES);
      list.toggleAttribute("data-searching", Boolean(this.text));
    });
    [...list.children].forEach((button, row) => button.toggleAttribute("data-marked", row === this.#marked));
  }

  #findRows(classes) {
    if (!this.text) return classes;
    const withThatKey = classes.filter(({ id }) => this.keys.get(id) === this.text);
    if (withThatKey.length) return withThatKey;
    const { matches, fit } = findClasses(this.text, classes);
    if (fit === FIT.same) return matches;
    return fit <= SURE ? [...matches, null] : [null, ...matches];
  }

  #button({ id, name, examples }) {
    if (!this.#buttons.has(id)) {
      const onclick = (event) => this.onPick(id, event);
      const onpointerenter = () => this.#showExamples(id);
      this.#buttons.set(id, make("button", { tabIndex: -1, onclick, onpointerenter }));
    }
    const button = this.#buttons.get(id);
    const key = this.keys.get(id) ?? "";
    const few = examples.slice(0, EXAMPLES_IN_ROW);
    redraw(button, [key, name, few], () =>
      button.replaceChildren(make("kbd", {}, key), nameOf(name), ...few.map(thumbnail)),
    );
    return button;
  }

  #newButton() {
    const onclick = () => this.confirmNew();
    return make(
      "button",
      { className: "new", tabIndex: -1, onclick },
      make("kbd"),
      nameOf(`New class “${this.text}”…`),
    );
  }

  #showExamples(label = this.#rows[this.#marked]?.id ?? this.#suggestion) {
    const { name, examples = [] } = classOf(label) ?? {};
    redraw($("examples"), [name, examples], () => {
      const about = examples.length ? `Labelled as ${name}` : `Nothing else is labelled as ${name} yet.`;
      $("examples").hidden = !name;
      $("examples").firstChild.textContent = about;
      $("examples").lastChild.replaceChildren(...examples.map(thumbnail));
    });
  }
}

const describeClassCount = (count) => (count === 1 ? "is 1 class" : `are ${count || "no"} classes`);
