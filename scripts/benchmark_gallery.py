"""How smoothly does the page's gallery scroll through a large class?

    python scripts/benchmark_gallery.py WORK [--images 100000] [options of cpal init]

It draws small noisy pictures into two folders, all but 1% into the first, and takes those as their labels.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from page_user import PATIENCE_MS, chromium, label_command
from PIL import Image
from playwright.sync_api import Page
from simulate_labelling import cpal

SCROLL = """async (pixels) => {
  const times = [];
  while (times.length < 600) {
    times.push(await new Promise(requestAnimationFrame));
    document.getElementById("scroller").scrollTop += pixels;
  }
  return times;
}"""
FILLED = "() => [...document.querySelectorAll('.tile')].every((tile) => tile.querySelector('img')?.naturalWidth)"


def draw(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(count):
        is_rare = number % 100 == 0
        pixels = rng.integers(0, 120, (16, 16, 3), dtype=np.uint8)
        pixels[..., int(is_rare)] += 130
        path = folder / ("rare" if is_rare else "common") / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((160, 160)).save(path)


def seconds_until(page: Page, condition: str) -> str:
    started = time.perf_counter()
    page.wait_for_function(condition, timeout=5 * PATIENCE_MS)
    return f"{time.perf_counter() - started:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, default=100_000)
    arguments, options = parser.parse_known_args()
    project = arguments.work / "project"
    if not project.exists():
        draw(arguments.work / "images", arguments.images)
        cpal("init", project, "--images", arguments.work / "images", "--labels-from-folders", *options)
    with chromium() as browser, label_command(project) as (_, address):
        page = browser.new_page()
        page.goto(address)
        page.click("#to-gallery")
        print("It opens in", seconds_until(page, "() => document.querySelector('.tile')"))
        page.click("#groups >> text=common")
        for pixels in (20, 4000):
            frames = np.diff(page.evaluate(SCROLL, pixels))
            print(f"At {pixels} pixels a frame: median {np.median(frames):.0f} ms,", end=" ")
            print(f"99% {np.percentile(frames, 99):.0f} ms. Then the pictures take {seconds_until(page, FILLED)}.")
        page.click("#select-all")
        page.keyboard.press("?")
        print("A correction is saved in", seconds_until(page, "() => saving.textContent === 'Saved'"))


if __name__ == "__main__":
    main()
