// Find a class from a few letters or one key.

const tidy = (name) =>
  name
    .toWellFormed()
    .replace(/[\u200b\ufeff]/g, "")
    .normalize("NFC")
    .trim()
    .replace(/\s+/g, " ");
/** Equal for two spellings of one name, as `classes.canonical` has it. */
const canonical = (name) => tidy(name).normalize("NFKC").toLowerCase().replaceAll("ß", "ss").replaceAll("’", "'");
const WITHOUT_STROKE = { ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe" };

/** Without accents, and with spaces for underscores and hyphens. */
function folded(name) {
  const plain = canonical(name)
    .normalize("NFD")
    .replace(/[\u0300-\u036f]/g, "");
  return plain
    .replace(/[øłđıæœ]/g, (letter) => WITHOUT_STROKE[letter])
    .replace(/[\s_-]+/g, " ")
    .trim();
}

/** The typos (a letter added, dropped, changed or swapped) between `typed` and each start of `name`. */
function typosToStarts(typed, name) {
  const rows = [Array.from({ length: name.length + 1 }, (_, column) => column)];
  for (let i = 1; i <= typed.length; i++) {
    const row = (rows[i] = [i]);
    for (let j = 1; j <= name.length; j++) {
      row[j] = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, rows[i - 1][j - 1] + (typed[i - 1] !== name[j - 1]));
      const isSwap = i > 1 && j > 1 && typed[i - 1] === name[j - 2] && typed[i - 2] === name[j - 1];
      if (isSwap) row[j] = Math.min(row[j], rows[i - 2][j - 2] + 1);
    }
  }
  return rows.at(-1);
}

/** How a text fits a name, the best first. Enter takes a class only up to `SURE`: goat is no typo for boat. */
const FIT = { same: 0, spelling: 1, start: 2, wordStart: 3, longTypo: 4, typo: 5, part: 6, typoInStart: 7 };
const SURE = FIT.longTypo;
const LONG = 6;

function fitOf(text, name) {
  if (canonical(text) === canonical(name)) return FIT.same;
  const typed = folded(text);
  const plain = folded(name);
  const joined = (words) => words.replaceAll(" ", "");
  if (!typed) return canonical(name).includes(canonical(text)) ? FIT.start : Infinity;
  if (joined(typed) === joined(plain)) return FIT.spelling;
  if (joined(plain).startsWith(joined(typed))) return FIT.start;
  if (plain.includes(` ${typed}`)) return FIT.wordStart;
  const typos = typosToStarts(typed, plain);
  const allowed = /\d/.test(typed) ? 0 : Math.min(2, Math.floor(typed.length / 4)); // 1041 is no typo for 1042
  const startsAlike = plain.slice(0, 2).includes(typed[0]); // as after a swap, and unlike donkey and monkey
  if (typos.at(-1) <= allowed)
    return typed.length >= LONG && typos.at(-1) === 1 && startsAlike ? FIT.longTypo : FIT.typo;
  if (plain.includes(typed)) return FIT.part;
  return typed.length > 4 && Math.min(...typos) <= allowed ? FIT.typoInStart : Infinity;
}

/** The classes that the text may mean, the likeliest first, and how well the first fits. */
function findClasses(text, classes) {
  const found = classes.map((each) => ({ each, fit: fitOf(text, each.name) })).filter(({ fit }) => fit < Infinity);
  found.sort((a, b) => a.fit - b.fit);
  return { matches: found.map(({ each }) => each), fit: found[0]?.fit ?? Infinity };
}

/** A class's key by its id. No key is the start of another name, and a new class never shifts the others' keys. */
function hotKeys(classes) {
  const names = classes.map(({ name }) => folded(name));
  const starting = Object.groupBy(names, (name) => name[0]);
  const keys = new Map();
  classes.forEach(({ id }, place) => {
    const digit = "1234567890"[place];
    if (/^\d$/.test(names[place]) && starting[names[place]].length === 1) keys.set(id, names[place]);
    else if (digit && !starting[digit]) keys.set(id, digit);
  });
  return keys;
}
