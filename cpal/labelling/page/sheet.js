// The page without a server: one batch, whose answers stay in the browser until they are saved as a CSV file.

class SheetBackend {
  storageKey = `cpal/${DATA.code}/${DATA.name}`;
  canAnswer = true;
  waitingText = "";
  costOfAClass = "";
  /** The question on the stage, if any. */
  showing = null;
  /** The answers that the project has had since this page was written, by id. */
  #added = JSON.parse($("added").textContent);
  #byItem = new Map(DATA.questions.map((question) => [question.item, question]));
  #work = this.#readWork();

  start() {
    // The same sheet in a second tab would otherwise overwrite this one's work.
    window.addEventListener("storage", ({ key }) => {
      if (key !== this.storageKey) return;
      this.#work = this.#readWork();
      this.#render();
      update();
    });
    $("save").onclick = $("finish-save").onclick = this.save;
    this.#render();
    update();
  }

  /** `labels` has a class's name or ? by id. The others mark each saved row: see `origins.SHEET_MARK`. */
  #readWork() {
    return { labels: {}, named: {}, token: randomToken(), saves: 0, ...kept.read(this.storageKey) };
  }

  /** Undefined for a question without an answer. */
  #labelOf({ id }) {
    const name = this.#work.labels[id] ?? this.#added[id];
    return name === "?" ? CANT_TELL : name;
  }

  /** A class's id is its name here. */
  get classes() {
    const known = new Set(["?", ...DATA.classes.map(({ name }) => name)]);
    const others = new Set([...Object.values(this.#added), ...Object.values(this.#work.labels)]).difference(known);
    return [...DATA.classes, ...[...others].map((name) => ({ id: name, name, examples: [] }))];
  }

  get questions() {
    return DATA.questions.filter((question) => !this.isOver(question));
  }

  get isDone() {
    return !this.questions.length;
  }

  picture = (item) => DATA.pictures[item];
  isSaved = () => kept.works;
  isOver = ({ item }) => this.#labelOf(this.#byItem.get(item)) !== undefined;

  questionAfter({ item }) {
    const later = DATA.questions.slice(DATA.questions.indexOf(this.#byItem.get(item)) + 1);
    return this.showing ? later.find((question) => !this.isOver(question)) : undefined;
  }

  entryOf(item) {
    const question = this.#byItem.get(item);
    return this.isOver(question) ? { ...question, label: this.#labelOf(question) } : question;
  }

  /** Returns a receipt for an undo, which leaves a label that has been changed again. */
  send({ kind, items, label, undoes }) {
    const { labels, named } = this.#work;
    const receipt = { given: label ?? "?", replaced: {} };
    for (const { id } of items.map((item) => this.#byItem.get(item))) {
      if (kind === "undo" && labels[id] !== undoes.given) continue;
      receipt.replaced[id] = labels[id];
      labels[id] = kind === "undo" ? undoes.replaced[id] : receipt.given;
      if (labels[id] === undefined) delete labels[id];
      named[id] = DATA.lastRenamed;
    }
    this.#work.isInFile = false;
    kept.write(this.storageKey, this.#work);
    this.#render();
    return receipt;
  }

  async gallery() {
    const tiles = DATA.questions.map((question) => {
      const label = this.#labelOf(question);
      const source = label === undefined ? "none" : "person";
      return {
        item: question.item,
        path: question.path,
        label,
        source,
        others: source === "none" ? question.disputed : [],
      };
    });
    const keyOf = ({ label, source }) =>
      source === "none" ? "open" : label === CANT_TELL ? "skipped" : `class ${label}`;
    const groups = Object.groupBy(tiles, keyOf);
    return {
      counts: Object.fromEntries(Object.entries(groups).map(([key, group]) => [key, group.length])),
      note: "Select images to change their class, or enlarge one to go to it.",
      tiles: async (key, start, end) => groups[key].slice(start, end),
    };
  }

  save = () => {
    const work = this.#work;
    work.saves += 1;
    work.isInFile = true;
    kept.write(this.storageKey, work);
    const cell = (text) => `"${text.replace(new RegExp(`^(?=${DATA.formulaStart})`), "'").replaceAll('"', '""')}"`;
    const mark = (id) => `${work.token}-${work.saves}-${work.named[id] ?? 0}`;
    const header = ["id", "path", "label", DATA.markColumn, ...Object.keys(DATA.lastColumns)].join(",");
    const cells = ({ id, path }) => [id, path, work.labels[id] ?? "", mark(id), ...Object.values(DATA.lastColumns)];
    const rows = DATA.questions.map((question) => cells(question).map(cell).join(","));
    const file = new Blob([[header, ...rows, ""].join("\r\n")], { type: "text/csv" });
    make("a", { href: URL.createObjectURL(file), download: DATA.file }).click();
    if (!this.isDone) notify(`Saved ${DATA.file} among your downloads. To record it: ${this.#command}`, 2 * NOTICE_MS);
    this.#render();
  };

  get #command() {
    return DATA.command + (this.classes.length > DATA.classes.length ? " --new-classes" : "");
  }

  #render() {
    const total = DATA.questions.length;
    const done = total - this.questions.length;
    const isToSave = Object.keys(this.#work.labels).some((id) => this.#work.labels[id] !== this.#added[id]);
    const { isInFile } = this.#work;
    $("count").textContent = `${done} of ${total}`;
    $("left").textContent = isToSave ? (isInFile ? `in ${DATA.file}` : "not saved as a file yet") : "";
    Object.assign($("progress"), { max: total, value: done });
    showTrouble(kept.works ? "" : "This browser keeps nothing: save the CSV before you close the page.");
    $("finish-title").textContent = "All answered";
    let text = [make("p", {}, "Save the CSV, and add it to the project or send it back.")];
    if (!isToSave) text = [make("p", {}, "The project has these answers.")];
    else if (isInFile) {
      const saved = make("p", {}, `Saved ${DATA.file} among your downloads.`);
      text = [
        saved,
        make("p", {}, "Send it back, or move it beside the project and run"),
        make("code", {}, this.#command),
      ];
    }
    $("finish-text").replaceChildren(...text);
  }
}

const backend = new SheetBackend();
