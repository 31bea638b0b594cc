// The large picture. It knows since when it has been on screen, since only then may it be labelled.

/** Nobody sees a picture and answers it sooner, so an earlier key was meant for the one before. */
const GLANCE_MS = 250;
const PRELOADED = 4;

class Stage {
  item = null;
  #shownAt = Infinity;
  #pictures = new Map();
  #showing = null;

  constructor(onFailure) {
    this.onFailure = onFailure;
    $("zoom").onclick = () => this.toggleZoom();
    $("frame").onclick = (event) => this.toggleZoom(event);
    $("frame").onpointermove = (event) => this.#isZoomed && this.#pan(event);
    document.addEventListener("visibilitychange", () => this.show(this.item));
  }

  wasSeenBy(event) {
    return event.timeStamp - this.#shownAt >= GLANCE_MS;
  }

  /** Null shows nothing. */
  async show(item) {
    const showing = (this.#showing = Symbol());
    this.item = item;
    this.#shownAt = Infinity;
    this.#unzoom();
    $("stage").removeAttribute("data-seen");
    $("frame").replaceChildren();
    if (item === null) return;
    const { image, loaded } = this.#load(item);
    const isWhole = await loaded;
    if (showing !== this.#showing) return;
    if (!isWhole) {
      this.#pictures.delete(item);
      return this.onFailure(item);
    }
    $("frame").replaceChildren(image);
    // The second frame starts once the first is painted. A hidden tab gets none.
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    if (showing !== this.#showing || document.hidden) return;
    this.#shownAt = performance.now();
    setTimeout(() => showing === this.#showing && $("stage").setAttribute("data-seen", item), GLANCE_MS + 1);
  }

  preload(items) {
    const wanted = [this.item, ...items.slice(0, PRELOADED)].filter((item) => item !== null);
    for (const item of this.#pictures.keys()) {
      if (!wanted.includes(item)) this.#pictures.delete(item);
    }
    for (const item of wanted) this.#load(item);
  }

  #load(item) {
    if (!this.#pictures.has(item)) {
      const image = make("img", { id: "picture", alt: "The image to label", draggable: false });
      image.src = backend.picture(item, "large");
      const loaded = image.decode().then(
        () => true,
        () => false,
      );
      this.#pictures.set(item, { image, loaded });
    }
    return this.#pictures.get(item);
  }

  get #isZoomed() {
    return $("stage").hasAttribute("data-zoomed");
  }

  /** To the original's own pixels, or at least to twice the size. The pointer moves the view. */
  async toggleZoom(event) {
    const image = $("picture");
    if (!image || this.#isZoomed) return this.#unzoom();
    const showing = this.#showing;
    const enlarge = ({ naturalWidth, naturalHeight }) => {
      const { clientWidth, clientHeight } = $("frame");
      $("frame").style.scale = Math.max(2, naturalWidth / clientWidth, naturalHeight / clientHeight);
    };
    $("stage").toggleAttribute("data-zoomed", true);
    $("zoom").ariaPressed = "true";
    $("frame").style.transformOrigin = "50% 50%";
    if (event) this.#pan(event);
    enlarge(image);
    const original = Object.assign(image.cloneNode(), { src: backend.picture(this.item, "original") });
    await original.decode().catch(() => notify("The original cannot be shown."));
    if (showing !== this.#showing || !this.#isZoomed || !original.naturalWidth) return;
    $("frame").replaceChildren(original);
    enlarge(original);
  }

  #unzoom() {
    $("stage").removeAttribute("data-zoomed");
    $("zoom").ariaPressed = "false";
    $("frame").style.scale = "";
  }

  #pan({ clientX, clientY }) {
    const { left, top, width, height } = $("stage").getBoundingClientRect();
    $("frame").style.transformOrigin = `${(100 * (clientX - left)) / width}% ${(100 * (clientY - top)) / height}%`;
  }
}
