// The 4 of a new class 4x4 is a key, and labels the image at once. This notices the rest, and takes that back.

const SLOW_TYPING_MS = 800;

class NameStart {
  /** The key that gave the last answer, with any that came before the next picture could be seen. */
  #text = "";
  #at = 0;
  #isContinued = false;

  note({ key, timeStamp }) {
    this.#text = key;
    this.#at = timeStamp;
    this.#isContinued = false;
  }

  forget() {
    this.#text = "";
  }

  /** For a key in an empty text box. One that comes within a glance cannot be about the next picture. */
  actionOf({ key, timeStamp }) {
    if (!this.#text || key.length > 1) return undefined;
    const gap = timeStamp - this.#at;
    this.#isContinued = gap <= SLOW_TYPING_MS;
    if (gap > GLANCE_MS) return undefined;
    const mayBeDoublePress = key === " " || key === this.#text[0];
    return () => (mayBeDoublePress ? this.note({ key: this.#text + key, timeStamp }) : this.#takeBack(key));
  }

  /** A slower typist shows only by making the rest a new class. */
  beforeNewClass() {
    if (this.#text && this.#isContinued && picker.text) this.#takeBack($("search").value);
  }

  #takeBack(rest) {
    const start = this.#text;
    undo();
    picker.reset(start + rest);
    $("search").focus();
    notify(`${start.trim()} was taken as the start of a name. If it was your answer, press Esc and give it again.`);
  }
}
