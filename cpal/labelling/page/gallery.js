// Looking over many images at once, and correcting those that are selected. Only one that was seen can be selected.

const SPECIAL_GROUPS = {
  open: ["Unanswered", "These have no answer yet."],
  suspects: [
    "Suspects",
    "Labels that the others speak against, the likeliest wrong first. Choose its own class to keep one.",
  ],
  conflicts: ["Conflicts", "The answers about these differ. Yours settles it."],
  skipped: ["Can’t tell", "These have no label."],
};
const NAME_ORDER = new Intl.Collator(undefined, { numeric: true });

class Gallery {
  #grid = new Grid(
    (element, tile, place) => this.#paint(element, tile, place),
    (place, event) => this.#click(place, event),
  );
  /** It stays as it was opened, so that no tile moves while a person works. */
  #snapshot = null;
  #key = null;
  #selected = new Set();
  #cursor = null;
  #anchor = 0;
  /** By item: `{ label, receipt }` for those that were corrected since. */
  #corrected = new Map();
  /** For each correction, the latest last: its receipt, and what `#corrected` had for its items before. */
  #undoable = [];

  constructor() {
    $("select-all").onclick = () => this.selectInSight();
    $("select-none").onclick = () => this.clear();
    $("rename").onclick = () => this.#askToRename();
    $("enlarged").onclick = () => $("enlarged").close();
  }

  async open() {
    this.#snapshot = null;
    this.#corrected.clear();
    this.#grid.open(0);
    this.clear();
    const opening = (this.opening = Symbol());
    const snapshot = await backend.gallery();
    if (opening !== this.opening) return;
    if (!snapshot) return showView("label");
    this.#snapshot = snapshot;
    const filled = this.#keys.filter((key) => snapshot.counts[key]);
    this.#openGroup(filled.includes(this.#key) ? this.#key : (filled[0] ?? null));
  }

  get #keys() {
    const special = Object.keys(SPECIAL_GROUPS).filter((key) => this.#snapshot.counts[key]);
    const byName = backend.classes.toSorted((a, b) => NAME_ORDER.compare(a.name, b.name));
    return [...special, ...byName.map(({ id }) => `class ${id}`)];
  }

  #classOfKey = (key) => backend.classes.find(({ id }) => `class ${id}` === key);
  #nameOfKey = (key) => SPECIAL_GROUPS[key]?.[0] ?? this.#classOfKey(key)?.name ?? "Nothing to show yet";

  #openGroup(key) {
    const { counts, tiles } = this.#snapshot;
    this.#key = key;
    this.#cursor = null;
    this.#anchor = 0;
    this.#grid.open(counts[key] ?? 0, (start, end) => tiles(key, start, end));
    this.clear();
    $("groups").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  stepGroup(step) {
    const key = this.#snapshot && this.#keys[this.#keys.indexOf(this.#key) + step];
    if (key) this.#goTo(key);
  }

  /** After corrections the groups are sorted anew. */
  #goTo(key) {
    this.#key = key;
    if (this.#corrected.size) this.open();
    else this.#openGroup(key);
  }

  update() {
    const snapshot = this.#snapshot;
    const rows = snapshot ? this.#keys.map((key) => [key, this.#nameOfKey(key), snapshot.counts[key] ?? 0]) : [];
    const button = ([key, name, count]) => {
      const className = key in SPECIAL_GROUPS ? "special" : "";
      const properties = { className, ariaCurrent: key === this.#key ? "true" : null, onclick: () => this.#goTo(key) };
      return make("button", properties, nameOf(name), make("small", {}, numeral(count)));
    };
    redraw($("groups"), [rows, this.#key], () => $("groups").replaceChildren(...rows.map(button)));
    $("group-name").textContent = snapshot ? this.#nameOfKey(this.#key) : "Sorting the labels…";
    $("group-note").textContent = snapshot ? (SPECIAL_GROUPS[this.#key]?.[1] ?? snapshot.note) : "";
    $("rename").hidden = !snapshot || !backend.rename || !this.#classOfKey(this.#key);
    $("select-all").disabled = !this.#grid.count;
    $("select-none").disabled = !this.#selected.size;
    if (this.#selected.size) picker.hint("Choose their class", `${counted(this.#selected.size, "image")} selected`);
    else picker.hint("To correct labels", "Select images, then a class");
    this.#grid.repaint();
  }

  #paint(element, tile, place) {
    const correction = this.#corrected.get(tile.item);
    element.title = tile.path;
    element.ariaChecked = String(this.#selected.has(place));
    element.toggleAttribute("data-cursor", place === this.#cursor);
    element.toggleAttribute("data-doubted", !correction && tile.others.length > 0);
    element.toggleAttribute("data-corrected", Boolean(correction));
    element.querySelector(".name").textContent = correction ? describeCorrection(correction) : describeTile(tile);
  }

  #click(place, event) {
    if (event.target.closest("button")) return this.enlarge(place);
    this.#cursor = null;
    if (event.shiftKey) return this.#selectBetween(this.#anchor, place);
    this.#anchor = place;
    // The click shows that it is on screen, if only in part.
    const isShown = this.#grid.wasSeen(place) || event.currentTarget.querySelector("img")?.naturalWidth;
    if (!this.#selected.delete(place) && isShown) this.#selected.add(place);
    this.update();
  }

  #selectBetween(from, to) {
    let unseen = 0;
    for (let place = Math.min(from, to); place <= Math.max(from, to); place++) {
      if (this.#grid.wasSeen(place)) this.#selected.add(place);
      else unseen += 1;
    }
    if (unseen) notify(`Left out, since they have not been on screen: ${counted(unseen, "image")}.`);
    this.update();
  }

  selectInSight() {
    const places = this.#grid.inSight();
    if (places.length) this.#selectBetween(places[0], places.at(-1));
  }

  moveCursor(across, down, isExtending) {
    if (!this.#grid.count) return;
    const from = this.#cursor;
    const wanted = from === null ? (this.#grid.inSight()[0] ?? 0) : from + across + down * this.#grid.columns;
    this.#cursor = clamp(wanted, 0, this.#grid.count - 1);
    this.#grid.scrollTo(this.#cursor);
    if (isExtending) this.#selectBetween(from ?? this.#cursor, this.#cursor);
    else this.update();
  }

  toggleAtCursor() {
    if (this.#cursor === null) return this.moveCursor(0, 0, true);
    if (this.#selected.delete(this.#cursor)) this.update();
    else this.#selectBetween(this.#cursor, this.#cursor);
  }

  clear() {
    this.#selected.clear();
    picker.reset();
    this.update();
  }

  enlarge(place = this.#cursor) {
    const tile = this.#grid.tiles[place];
    if (!tile) return;
    if (backend.entryOf) {
      showView("label");
      return answering.show(backend.entryOf(tile.item));
    }
    $("enlarged").replaceChildren(make("img", { alt: tile.path, src: backend.picture(tile.item, "original") }));
    $("enlarged").showModal();
  }

  pick(label) {
    const tiles = [...this.#selected].map((place) => this.#grid.tiles[place]);
    if (!tiles.length) {
      notify("Select some images first.", 1500);
      return false;
    }
    const items = tiles.map(({ item }) => item);
    const receipt = backend.send({ kind: "correct", items, label, shown: tiles.map((tile) => this.#shownAs(tile)) });
    const before = new Map(items.map((item) => [item, this.#corrected.get(item)]));
    this.#undoable.push({ receipt, before, snapshot: this.#snapshot });
    for (const item of items) this.#corrected.set(item, { label, receipt });
    answering.forget(items);
    this.clear();
    picker.render();
    return true;
  }

  /** The people's labels that a tile shows. */
  #shownAs({ item, label, source, others }) {
    if (this.#corrected.has(item)) return classesAmong([this.#corrected.get(item).label]);
    return { person: classesAmong([label]), none: others, model: [] }[source];
  }

  undo() {
    const { receipt, before, snapshot } = this.#undoable.pop() ?? {};
    if (!before) return notify("There is nothing to undo.", 1500);
    backend.send({ kind: "undo", items: [...before.keys()], undoes: receipt });
    for (const [item, correction] of before) {
      if (correction) this.#corrected.set(item, correction);
      else this.#corrected.delete(item);
    }
    notify(`Undone for ${counted(before.size, "image")}.`, 2000);
    if (snapshot === this.#snapshot) this.update();
    else this.open();
  }

  /** Their corrections were not taken. */
  forget(items) {
    for (const item of items) this.#corrected.delete(item);
  }

  #askToRename() {
    const { name } = this.#classOfKey(this.#key);
    const rename = async (typed, merge) => {
      await backend.rename(name, typed, merge);
      this.open();
    };
    const accept = (typed) => {
      const other = classOf(typed);
      if (!other || other.name === name) return rename(typed, false);
      const note = `All labels of “${name}” become this class. That cannot be undone.`;
      askForName({
        title: "Merge the two?",
        name: other.name,
        note,
        button: "Merge",
        accept: (into) => rename(into, true),
      });
      return false;
    };
    askForName({
      title: "Rename this class",
      name,
      note: "Its labels stay. Another’s name merges the two.",
      button: "Rename",
      accept,
    });
  }
}

const describeCorrection = ({ label, receipt }) => `${backend.isSaved(receipt) ? "✓" : "…"} ${labelName(label)}`;

function describeTile({ label, source, others }) {
  if (source === "none") return others.map(labelName).join("\nor ") || "no answer";
  if (others.length) return `${labelName(label)}\nor ${labelName(others[0])}?`;
  return source === "model" ? "by the model" : "by a person";
}
