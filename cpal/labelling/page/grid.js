// A grid of any number of tiles, of which only those in sight exist. It knows which a person has seen.

const TILE_SIDE = 132;
const LEAST_COLUMNS = 3;
/** Pictures are fetched once the scrolling has rested so long, and not for all that fly by. */
const REST_MS = 60;

class Grid {
  count = 0;
  columns = LEAST_COLUMNS;
  /** By place; fetched as they come into sight. */
  tiles = [];
  #elements = new Map();
  #seen = new Set();
  #side = TILE_SIDE;
  #restTimer;
  #fetchTiles;

  /** `paint` fills in a tile's element, and `onClick` gets its place. */
  constructor(paint, onClick) {
    this.paint = paint;
    this.onClick = onClick;
    $("scroller").onscroll = () => this.#layOut();
    new ResizeObserver(() => this.#layOut()).observe($("scroller"));
  }

  open(count, fetchTiles) {
    this.count = count;
    this.tiles = [];
    this.#fetchTiles = fetchTiles;
    this.#seen.clear();
    this.#elements.clear();
    $("tiles").replaceChildren();
    $("scroller").scrollTop = 0;
    this.#layOut();
  }

  /** Whether its picture has been on screen. */
  wasSeen(place) {
    return this.#seen.has(place);
  }

  /** The places of the rows that are at least half in sight. */
  inSight(margin = 0.5) {
    const { scrollTop, clientHeight } = $("scroller");
    const first = Math.max(0, Math.floor(scrollTop / this.#side + margin)) * this.columns;
    const end = Math.min(this.count, Math.ceil((scrollTop + clientHeight) / this.#side - margin) * this.columns);
    return Array.from({ length: end - first }, (_, step) => first + step);
  }

  scrollTo(place) {
    const top = Math.floor(place / this.columns) * this.#side;
    const scroller = $("scroller");
    scroller.scrollTop = clamp(scroller.scrollTop, top + this.#side - scroller.clientHeight, top);
  }

  repaint() {
    for (const [place, element] of this.#elements) {
      if (element.querySelector("img")) this.paint(element, this.tiles[place], place);
    }
  }

  #layOut() {
    const width = $("tiles").clientWidth;
    if (!width) return;
    this.columns = Math.max(LEAST_COLUMNS, Math.floor(width / TILE_SIDE));
    this.#side = Math.floor(width / this.columns);
    $("tiles").style.setProperty("--tile", `${this.#side}px`);
    $("tiles").style.height = `${Math.ceil(this.count / this.columns) * this.#side}px`;
    const places = new Set(this.inSight(-1));
    for (const [place, element] of this.#elements) {
      if (places.has(place)) continue;
      element.querySelector("img")?.removeAttribute("src"); // ends its download
      element.remove();
      this.#elements.delete(place);
    }
    for (const place of places) {
      if (!this.#elements.has(place)) this.#add(place);
      const { style } = this.#elements.get(place);
      style.left = `${(place % this.columns) * this.#side}px`;
      style.top = `${Math.floor(place / this.columns) * this.#side}px`;
    }
    const isSlow = [...places].some((place) => this.tiles[place]);
    if (!isSlow) clearTimeout(this.#restTimer);
    if (!isSlow || !this.#restTimer) this.#restTimer = setTimeout(() => this.#fill(), REST_MS);
  }

  #add(place) {
    const onclick = (event) => this.onClick(place, event);
    const element = make("div", { className: "tile", role: "checkbox", onclick }, make("div"));
    this.#elements.set(place, element);
    $("tiles").append(element);
  }

  async #fill() {
    const { tiles } = this;
    const lacking = this.inSight(-1).filter((place) => !tiles[place]);
    if (lacking.length) {
      const fetched = await this.#fetchTiles(lacking[0], lacking.at(-1) + 1);
      fetched?.forEach((tile, step) => (tiles[lacking[0] + step] ??= tile));
    }
    this.#restTimer = null;
    for (const [place, element] of this.#elements) {
      if (!this.tiles[place] || element.querySelector("img")) continue;
      const image = Object.assign(thumbnail(this.tiles[place].item), {
        loading: "eager",
        onload: () => this.#noteSeen(),
      });
      const enlarge = make("button", { tabIndex: -1, ariaLabel: "Enlarge" }, "⤢");
      element.replaceChildren(make("div", {}, image, nameOf("")), enlarge);
      this.paint(element, this.tiles[place], place);
    }
    this.#noteSeen();
    const hasMovedOn = this.inSight(-1).some((place) => !this.tiles[place] && !lacking.includes(place));
    if (hasMovedOn) this.#layOut();
  }

  #noteSeen() {
    if (document.hidden) return;
    for (const place of this.inSight()) {
      if (this.#elements.get(place)?.querySelector("img")?.naturalWidth) this.#seen.add(place);
    }
  }
}
