// What every part of the page uses. The scripts are joined into one module, in the order of `rendering.py`.

const $ = (id) => document.getElementById(id);
const DATA = JSON.parse($("data").textContent);
const CANT_TELL = null;
const NOTICE_MS = 6000;

/** Users' text only ever enters the page as a child here, or as `textContent`, so it stays text. */
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const nameOf = (text) => make("span", { className: "name", title: text }, text);
const numeral = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${numeral(count)} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

function randomToken() {
  const letters = crypto.getRandomValues(new Uint8Array(12)).map((byte) => 97 + (byte % 26));
  return String.fromCharCode(...letters);
}

let noticeTimer;
function notify(text, ms = NOTICE_MS) {
  $("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => $("notice").replaceChildren(), ms);
}

function showTrouble(text) {
  $("trouble").textContent = text;
  $("trouble").hidden = !text;
}

/** The browser's storage, which may be switched off or full. */
const kept = {
  works: true,
  use(action) {
    try {
      return action(localStorage);
    } catch {
      this.works = false;
      return undefined;
    }
  },
  read: (key) => kept.use((storage) => JSON.parse(storage.getItem(key))),
  write: (key, value) => kept.use((storage) => storage.setItem(key, JSON.stringify(value))),
  remove: (key) => kept.use((storage) => storage.removeItem(key)),
  keys: (start) => kept.use((storage) => Object.keys(storage).filter((key) => key.startsWith(start))) ?? [],
};

/** Runs `draw` only if `value` differs from last time, so that nothing is rebuilt under a finger. */
function redraw(element, value, draw) {
  const text = JSON.stringify(value);
  if (element.drawnFor !== text) draw();
  element.drawnFor = text;
}
