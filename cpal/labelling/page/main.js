// Joins the parts, and gives each key its job.

const nameStart = new NameStart();
const picker = new Picker((label, event) => {
  nameStart.forget();
  return mayAnswer() && activeView().pick(label, event);
});
const answering = new Answering();
const gallery = new Gallery();
const activeView = () => (answering.isActive ? answering : gallery);

function mayAnswer() {
  if (!backend.canAnswer) notify("Nothing can be saved just now, so that was not counted.", 2500);
  return backend.canAnswer;
}

function showView(name) {
  nameStart.forget();
  document.body.dataset.view = name;
  answering.setActive(name === "label");
  if (name === "gallery") gallery.open();
  else answering.update();
}

function update() {
  picker.render();
  activeView().update();
}

function undo() {
  nameStart.forget();
  if (mayAnswer()) activeView().undo();
}

function shortcut(event) {
  const isTyping = $("search").value !== ""; // then the text box has its own undo
  const shortcuts = {
    s: backend.save,
    z: isTyping ? undefined : undo,
    a: isTyping || answering.isActive ? undefined : () => gallery.selectInSight(),
  };
  return shortcuts[event.key.toLowerCase()];
}

function keyOfView(event) {
  const { key, shiftKey } = event;
  const ofAnswering = {
    " ": () => picker.takeSuggestion(event),
    "+": () => answering.stage.toggleZoom(),
    ArrowLeft: () => answering.browse(-1),
    ArrowRight: () => answering.browse(1),
    Escape: () => answering.resume(),
  };
  const ofGallery = {
    " ": () => gallery.toggleAtCursor(),
    "+": () => gallery.enlarge(),
    ArrowLeft: () => gallery.moveCursor(-1, 0, shiftKey),
    ArrowRight: () => gallery.moveCursor(1, 0, shiftKey),
    ArrowUp: () => gallery.moveCursor(0, -1, shiftKey),
    ArrowDown: () => gallery.moveCursor(0, 1, shiftKey),
    "[": () => gallery.stepGroup(-1),
    "]": () => gallery.stepGroup(1),
    Escape: () => gallery.clear(),
  };
  const startsAName = backend.classes.some(({ name }) => name[0] === key);
  return startsAName ? undefined : (answering.isActive ? ofAnswering : ofGallery)[key];
}

function keyOfPicker(event) {
  const actions = {
    Enter: () => (event.shiftKey ? picker.confirmNew() : picker.takeMarked(event)),
    ArrowUp: () => picker.moveMark(-1),
    ArrowDown: () => picker.moveMark(1),
    Escape: () => picker.reset(),
  };
  return actions[event.key];
}

function hotKey(event) {
  const [label] = event.key === "?" ? [CANT_TELL] : ([...picker.keys].find(([, key]) => key === event.key) ?? []);
  // In the gallery a digit only marks its class, since it may start a name and would label many images at once.
  if (label === undefined || (label !== CANT_TELL && !answering.isActive)) return undefined;
  return () => picker.onPick(label, event) && label !== CANT_TELL && nameStart.note(event);
}

function actionOf(event) {
  // AltGr arrives as Ctrl with Alt, and types a character.
  if ((event.ctrlKey || event.metaKey) && !event.altKey) return shortcut(event);
  if (event.altKey && event.code === "KeyR" && !event.ctrlKey)
    return () => showView(answering.isActive ? "gallery" : "label");
  if (event.altKey && !event.ctrlKey && event.key.length > 1) return undefined;
  const isOnButton = event.target.matches("button, a");
  if (isOnButton && ["Enter", " "].includes(event.key)) return undefined;
  if (picker.text) return keyOfPicker(event);
  return nameStart.actionOf(event) ?? hotKey(event) ?? keyOfView(event) ?? keyOfPicker(event);
}

document.addEventListener("keydown", (event) => {
  // A key that is held down must not label a run of pictures, or confirm a dialog.
  const isHeld = event.repeat && !event.key.startsWith("Arrow");
  if (isHeld && ["Enter", " "].includes(event.key)) event.preventDefault();
  if (event.isComposing || document.querySelector("dialog[open]")) return;
  const action = actionOf(event);
  if (action) {
    event.preventDefault();
    if (!isHeld) action();
  } else if (/^\S$/u.test(event.key) && !event.metaKey && (!event.ctrlKey || event.altKey)) {
    $("search").focus();
  }
});

// After a click the keys are the page's again. A tap must not bring up a phone's keyboard.
document.addEventListener("click", (event) => {
  if (!event.detail || document.querySelector("dialog[open]") || event.target.closest("input")) return;
  if (matchMedia("(pointer: fine)").matches && !getSelection().toString()) $("search").focus();
  else if (document.activeElement.matches("button")) document.activeElement.blur();
});

function viewButton(id, view) {
  $(id).onclick = () => {
    $(id).blur();
    showView(view);
  };
}
viewButton("to-label", "label");
viewButton("to-gallery", "gallery");
viewButton("finish-gallery", "gallery");
$("undo").onclick = undo;
if (matchMedia("(pointer: fine)").matches) $("search").focus();
backend.start();
