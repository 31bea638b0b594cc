"""Label a folder on the page of `cpal label`, in Chromium and by keyboard, with its class folders for a person.

    python scripts/benchmark_page.py CLASS_FOLDERS WORK [--answers 600] [options of cpal label]

It copies the images into one flat folder under names that say nothing, and names each class as it meets it. It gives
one answer a second, and times how long the next picture takes. Then it starts the command again, and times the first.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from page_user import chromium, label_command, next_path, type_class
from playwright.sync_api import Page
from simulate_labelling import flatten, read

TIMER = """
window.waits = [];
let pressedAt = null;
addEventListener("keydown", (event) => event.key === "Enter" && (pressedAt = event.timeStamp), true);
new MutationObserver(async (changes) => {
  if (!changes.some((change) => [...change.addedNodes].some((node) => node.id === "picture"))) return;
  const since = pressedAt;
  await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);  // it starts once the picture is painted
  window.firstAt ??= Date.now();
  if (since) waits.push(performance.now() - since);
}).observe(document, { childList: true, subtree: true });
"""


def label(page: Page, truth: dict[str, str], most: float) -> int:
    answers = 0
    due = time.monotonic()
    while answers < most and (path := next_path(page)):
        due = max(due + 1, time.monotonic())
        time.sleep(max(0, due - time.monotonic()))
        if path == next_path(page):
            type_class(page, truth[path])
            answers += 1
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--answers", type=float, default=float("inf"), help="Stop after so many.")
    arguments, options = parser.parse_known_args()
    project = arguments.work / "project"
    truth = flatten(arguments.source, arguments.work / "images")
    options = ["--images", arguments.work / "images", *options]
    with chromium() as browser:
        page = browser.new_page()
        page.add_init_script(TIMER)
        with label_command(project, *options):
            pass  # it has embedded the images
        for start in ("first", "second"):
            started = time.time()
            with label_command(project, *options) as (_, address):
                page.goto(address)
                if not next_path(page):
                    break
                print(f"The {start} start shows a picture after {page.evaluate('firstAt') / 1000 - started:.1f} s.")
                answers = label(page, truth, arguments.answers / 2)
                waits = np.array(page.evaluate("waits"))
            median, high = np.percentile(waits, [50, 99])
            print(f"{answers} answers. Next picture: median {median:.0f} ms, 99% {high:.0f} ms,", end=" ")
            print(f"most {waits.max():.0f} ms; {(waits > 100).sum()} of {len(waits)} over 100 ms.", flush=True)
    if (project / "labels.csv").exists():
        model = [row for row in read(project / "labels.csv") if row["source"] == "model"]
        wrong = sum(row["label"] != truth[row["path"]] for row in model)
        print(f"Of {len(truth)} images the model labels {len(model)}, and {wrong} of those wrongly.")


if __name__ == "__main__":
    main()
