"""Label a folder through the `cpal` command as a new user would, with its class folders standing in for the person.

    python scripts/simulate_labelling.py CLASS_FOLDERS WORK

It copies the images into one flat folder under names that say nothing, and finishes it at 5% error.
"""

import argparse
import csv
import hashlib
import shutil
import subprocess
import sys
import time
from pathlib import Path


def cpal(*arguments: object) -> str:
    started = time.perf_counter()
    command = [sys.executable, "-m", "cpal.cli", *map(str, arguments)]
    words = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"$ cpal {arguments[0]}  ({time.perf_counter() - started:.1f} s)\n{words}", flush=True)
    return words


def read(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def flatten(source: Path, images: Path) -> dict[str, str]:
    images.mkdir(parents=True, exist_ok=True)
    truth = {}
    for path in sorted(source.glob("*/*")):
        name = hashlib.sha256(str(path.relative_to(source)).encode()).hexdigest()[:10] + path.suffix
        if not (images / name).exists():
            shutil.copyfile(path, images / name)
        truth[name] = path.parent.name
    return truth


def answer(project: Path, truth: dict[str, str]) -> int:
    """Fill in the latest batch's CSV, add it, and return the number of answers."""
    file = max((project / "batches").iterdir()) / "labels.csv"
    rows = [(row["id"], row["path"], truth[row["path"]]) for row in read(file)]
    with file.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows([("id", "path", "label"), *rows])
    cpal("add", project, file)
    return len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    arguments, init_options = parser.parse_known_args()
    project = arguments.work / "project"
    out = arguments.work / "labels.csv"
    images = arguments.work / "images"
    truth = flatten(arguments.source, images)
    classes = ",".join(sorted(set(truth.values())))
    cpal("init", project, "--images", images, "--classes", classes, *init_options)
    answers = 0
    while "is done" not in cpal("next", project, "--max-error", 0.05):
        answers += answer(project, truth)
    cpal("export", project, out, "--max-error", 0.05)
    rows = read(out)
    model = [row for row in rows if row["source"] == "model"]
    wrong = sum(row["label"] != truth[row["path"]] for row in model)
    print(f"{answers} answers finished {len(rows)} images. Of the model's {len(model)} labels, {wrong} are wrong.")


if __name__ == "__main__":
    main()
