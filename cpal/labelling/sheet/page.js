"use strict";
const element = (id) => document.getElementById(id);
const { code, name, classes, lastRenamed, markColumn, lastColumns, questions, formulaStart } = JSON.parse(element("data").textContent);
const search = element("search");
const storageKey = `cpal/${code}/${name}`;
const canonical = (text) => text.normalize("NFKC").trim().toLowerCase();

let work = { labels: {}, history: [], place: 0 };
let canStore = true;
let choices = [];
let highlighted = 0;
try {
  work = JSON.parse(localStorage.getItem(storageKey)) ?? work;
} catch {
  canStore = false;
}
// Each saved row is marked with these: which browser it is from, which save, and which class names its answer saw.
work.token ??= String.fromCharCode(...crypto.getRandomValues(new Uint8Array(12)).map((byte) => 97 + (byte % 26)));
work.saves ??= 0;
work.named ??= {};

// A key never shadows the start of a name, so that any class can be typed.
const keys = new Map();
const classesStartingWith = (key) => classes.filter((each) => canonical(each).startsWith(key));
const spareKeys = [..."1234567890"].filter((key) => !classesStartingWith(key).length);
for (const each of classes) {
  const isItsOwnKey = canonical(each).length === 1 && classesStartingWith(canonical(each)).length === 1;
  const key = isItsOwnKey ? canonical(each) : spareKeys.shift();
  if (key) keys.set(key, each);
}

function findChoices() {
  const typed = canonical(search.value);
  const all = [...new Set([...classes, ...Object.values(work.labels)])].filter((each) => each !== "?");
  const { id, suggestion } = questions[work.place];
  if (!typed) {
    highlighted = all.indexOf(work.labels[id] ?? suggestion);
    const noteOn = (label) => {
      if (label === work.labels[id]) return "chosen";
      return label === suggestion ? "suggested" : "";
    };
    return all.map((label) => ({ label, note: noteOn(label) }));
  }
  // An exact match comes first, then names that start with the text, then names that hold it.
  const closeness = (each) => {
    if (canonical(each) === typed) return 0;
    return canonical(each).startsWith(typed) ? 1 : 2;
  };
  const found = all.filter((each) => canonical(each).includes(typed)).sort((a, b) => closeness(a) - closeness(b));
  const fresh = found.some((each) => canonical(each) === typed) ? [] : [{ label: search.value.trim(), note: "new class" }];
  highlighted = 0;
  return [...found.map((label) => ({ label, note: "" })), ...fresh];
}

function showChoices() {
  const keyOf = new Map([...keys].map(([key, label]) => [label, key]));
  const buttons = choices.map(({ label, note }, row) => {
    const button = document.createElement("button");
    const key = search.value ? "" : keyOf.get(label);
    for (const [tag, text] of [["kbd", key ?? ""], ["span", label], ["small", note]]) {
      button.appendChild(document.createElement(tag)).textContent = text;
    }
    button.className = row === highlighted ? "active" : "";
    button.onclick = () => answer(label);
    return button;
  });
  element("choices").replaceChildren(...buttons);
  buttons[Math.max(highlighted, 0)]?.scrollIntoView({ block: "nearest" });
}

function keepWork() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(work));
  } catch {
    canStore = false;
  }
}

function goTo(place) {
  work.place = Math.max(0, Math.min(place, questions.length - 1));
  keepWork();
  const question = questions[work.place];
  const done = questions.filter(({ id }) => work.labels[id]).length;
  const label = work.labels[question.id];
  element("picture").src = question.picture;
  let caption = `${work.place + 1}. ${question.path}`;
  if (label) caption += ` — ${label === "?" ? "can't tell" : label}`;
  element("place").textContent = caption;
  element("count").textContent = `${done} of ${questions.length}`;
  Object.assign(element("progress"), { max: questions.length, value: done });
  let notice = "";
  if (done === questions.length) notice = "All done. Save the CSV.";
  else if (!canStore) notice = "This browser keeps nothing: save before you close the page.";
  element("notice").textContent = notice;
  search.value = "";
  search.focus();
  choices = findChoices();
  showChoices();
}

function answer(label) {
  const { id } = questions[work.place];
  work.history.push([id, work.labels[id] ?? null, work.named[id]]);
  work.labels[id] = label;
  work.named[id] = lastRenamed;
  const places = questions.map((_, step) => (work.place + step) % questions.length);
  goTo(places.find((place) => !work.labels[questions[place].id]) ?? work.place);
}

function undo() {
  if (!work.history.length) return;
  const [id, before, named] = work.history.pop();
  work.named[id] = named;
  if (before === null) delete work.labels[id];
  else work.labels[id] = before;
  goTo(questions.findIndex((question) => question.id === id));
}

function save() {
  const cell = (text) => `"${text.replace(new RegExp(`^(?=${formulaStart})`), "'").replaceAll('"', '""')}"`;
  work.saves += 1;
  keepWork();
  const mark = (id) => `${work.token}-${work.saves}-${work.named[id] ?? 0}`;
  const header = ["id", "path", "label", markColumn, ...Object.keys(lastColumns)].join(",");
  const cells = ({ id, path }) => [id, path, work.labels[id] ?? "", mark(id), ...Object.values(lastColumns)];
  const rows = questions.map((question) => cells(question).map(cell).join(","));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([[header, ...rows, ""].join("\r\n")], { type: "text/csv" }));
  link.download = `labels-${name.replace("/", "-")}.csv`;
  link.click();
}

function actionOf(event) {
  const key = event.key.toLowerCase();
  const move = (step) => () => {
    highlighted = Math.max(0, Math.min(highlighted + step, choices.length - 1));
    showChoices();
  };
  // AltGr arrives as Ctrl with Alt, and types a character.
  if ((event.ctrlKey || event.metaKey) && !event.altKey) return { s: save, z: undo }[key];
  if (key === "enter") {
    if (event.target !== search || !choices[highlighted]) return undefined;
    return () => answer(choices[highlighted].label);
  }
  const always = { arrowdown: move(1), arrowup: move(-1), escape: () => goTo(work.place) }[key];
  if (always || search.value) return always;
  if (keys.has(key)) return () => answer(keys.get(key));
  return { "?": () => answer("?"), arrowleft: () => goTo(work.place - 1), arrowright: () => goTo(work.place + 1) }[key];
}

document.addEventListener("keydown", (event) => {
  const action = event.isComposing ? undefined : actionOf(event);
  if (!action) {
    const typesCharacter = event.key.length === 1 && event.key !== " ";
    if (typesCharacter) search.focus();
    return;
  }
  event.preventDefault();
  // A key that is held down must not label a run of pictures unseen.
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});
search.oninput = () => {
  choices = findChoices();
  showChoices();
};
// The same sheet in a second tab would otherwise overwrite this one's work.
window.addEventListener("storage", (event) => {
  if (event.key === storageKey && event.newValue) {
    work = JSON.parse(event.newValue);
    goTo(work.place);
  }
});
element("save").onclick = save;
element("undo").onclick = undo;
element("skip").onclick = () => answer("?");
element("back").onclick = () => goTo(work.place - 1);
element("forward").onclick = () => goTo(work.place + 1);
goTo(work.place);
