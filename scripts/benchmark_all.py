"""Time every interface, with its peak memory, beside the fastest peer.

    python scripts/benchmark_all.py [--only peers scale ...] [--device cuda] [--yaleb ARCHIVE]

Each case runs in a process of its own, on generated inputs. Quick ones are repeated, and the median is shown.
With `--yaleb`, the solver's and the networks' own benchmarks run too.
"""

import argparse
import csv
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timing_cases as cases

from cpal.data.backbone import DEFAULT_BACKBONE
from cpal.strategies import STRATEGIES

TIMEOUT_SECONDS = 600
PEER_MEMORY_BYTES = 20 * 2**30
FORK = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float = 0.0
    failure: str = ""

    def __str__(self) -> str:
        return self.failure or f"{self.seconds:.3g} s, {self.gigabytes:.1f} GB"


def measure(case: Callable[..., Any], *arguments: Any, repeat: bool = True, limit: bool = False) -> Timing:
    """A case that returns no call only prepares files."""

    def child() -> None:
        warnings.simplefilter("ignore")
        if limit:
            resource.setrlimit(resource.RLIMIT_DATA, (PEER_MEMORY_BYTES, PEER_MEMORY_BYTES))
        try:
            call = case(*arguments) or (lambda: None)
            times = []
            while not times or (repeat and len(times) < 7 and sum(times) < 4):
                started = time.perf_counter()
                call()
                times.append(time.perf_counter() - started)
        except MemoryError:
            return sender.send(Timing(float("inf"), failure="out of memory"))
        peaks = [resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        return sender.send(Timing(statistics.median(times), max(peaks) * 1024 / 1e9))

    receiver, sender = FORK.Pipe(duplex=False)
    process = FORK.Process(target=child)
    process.start()
    process.join(TIMEOUT_SECONDS)
    if process.is_alive():
        process.kill()
        return Timing(float("inf"), failure="over ten minutes")
    return receiver.recv() if receiver.poll() else Timing(float("nan"), failure="failed")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def versus(ours: Timing, peer: Timing) -> tuple[Timing, Timing, str]:
    return ours, peer, "" if peer.failure else f"{peer.seconds / ours.seconds:.1f}x"


def peers(work: Path, options: argparse.Namespace) -> None:
    row("100 picks", "cpal, 5,000", "scikit-activeml", "", "cpal, 20,000", "scikit-activeml", "")
    for name in [name for name in options.strategies if name in cases.PEER_STRATEGIES]:
        cells: list[object] = []
        for count in (5000, 20_000):
            ours = measure(cases.select, work, count, name, 100, "cpu")
            cells += versus(ours, measure(cases.peer_select, work, count, name, 100, limit=True))
        row(f"`{name}`", *cells)


def scale(work: Path, options: argparse.Namespace) -> None:
    row("Strategy", "100 of 5,000", "1,000 of 100,000", "1,000 of 1,000,000")
    for name in options.strategies:
        sizes = (5000, 100), (100_000, 1000), (1_000_000, 1000)
        row(f"`{name}`", *(measure(cases.select, work, count, name, size, options.device) for count, size in sizes))


def learners(work: Path, _: argparse.Namespace) -> None:
    row("Learning", "5,000 items", "100,000")
    for known in (0, 200, 1000):
        first = known == 0
        title = "first `query`" if first else f"round at {known} labels"
        row(f"`ActiveLearner`, {title}", *(measure(cases.active_round, work, n, known, first) for n in (5000, 100_000)))
    for name in ("graph", "logistic", "svm", "sklearn", "rlsdla"):
        row(f"`learner={name}`", *(measure(cases.learner_fit, work, count, name) for count in (5000, 100_000)))


def conformal(work: Path, _: argparse.Namespace) -> None:
    row("Conformal", "5,000 items", "100,000")
    for what in ("cpal", "crepes", "torchcp", "margin", "lac", "aps", "raps", "saps"):
        row(what, *(measure(cases.conformal, work, count, what) for count in (5000, 100_000)))


def features(work: Path, _: argparse.Namespace) -> None:
    row("Features", "cpal", "timm loop", "")
    for size in ((4000, 3000), (400, 300)):
        folder = work / f"photos{size[0]}"
        measure(cases.write_photos, folder, 96, size)
        for name in (DEFAULT_BACKBONE, "resnet18.a1_in1k"):
            timings = (measure(case, folder, name) for case in (cases.embed_folder, cases.timm_loop))
            row(f"96 JPEGs of {size[0]} x {size[1]}, `{name}`", *versus(*timings))
    for name in ("randomfaces", "sift"):
        row(f"`{name}`: 200 and 2,000 images of 64 x 64", *(measure(cases.extract, name, n) for n in (200, 2000)), "")


def commands(work: Path, _: argparse.Namespace) -> None:
    """A light backbone size keeps `init` short; `features` times the embedding."""

    def timed(*arguments: object) -> Timing:
        return measure(cases.command, work, *arguments, repeat=False)

    def answer(project: Path) -> Timing:
        latest_batch = max((project / "batches").iterdir())
        with (latest_batch / "labels.csv").open(encoding="utf-8") as file:
            rows = [f"{each['id']},c{int(each['path'][:5]) % 7}" for each in csv.DictReader(file)]
        (work / "answers.csv").write_text("\n".join(["id,label", *rows]), encoding="utf-8")
        return timed("-m", "cpal.cli", "add", project, "answers.csv")

    columns = []
    for count in (1000, 10_000):
        project = work / f"project{count}"
        images = work / f"images{count}"
        times = {}
        measure(cases.write_photos, images, count, (160, 120))
        classes = ",".join(f"c{i}" for i in range(7))
        steps = [
            ("init", "--images", images, "--classes", classes, "--image-size", 56),
            ("init",),
            ("next", "--size", 200),
            ("add",),
            ("next",),
            ("add",),
            ("audit",),
            ("add",),
            ("export", f"{count}.csv", "--max-error", 0.05),
            ("next", "--max-error", 0.01),
            ("status",),
            ("next", "--suspects"),
            ("predict", work / "images1000", f"new{count}.csv"),
        ]
        for name, *rest in steps:
            title = "init, again" if name in times and name == "init" else name
            if name == "next" and rest[:1] in (["--max-error"], ["--suspects"]):
                title = f"next {rest[0]}"
            times[title] = answer(project) if name == "add" else timed("-m", "cpal.cli", name, project, *rest)
        columns.append(times)
    row("Command", "1,000 images", "10,000")
    for name in columns[0]:
        row(f"`cpal {name}`", *(column[name] for column in columns))
    row("`import cpal`", timed("-c", "import cpal"), "")
    row("`cpal --help`", timed("-m", "cpal.cli", "--help"), "")
    row("`cpal.train +experiment=cold_start`", timed("-m", "cpal.train", "+experiment=cold_start", "cache=false"), "")
    row("`cpal report`", timed("-m", "cpal.cli", "report", "outputs"), "")


def main() -> None:
    sections = {each.__name__: each for each in (peers, scale, learners, conformal, features, commands)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    parser.add_argument("--device", default="cpu", help="for the section `scale`")
    parser.add_argument("--yaleb")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = [5000, 20_000, 100_000]
        if "scale" in options.only:
            counts.append(1_000_000)
        for count in counts:
            measure(cases.write_items, Path(folder), count)
        for name in options.only:
            sections[name](Path(folder), options)
            print()
    if options.yaleb:
        for name in ("solver", "training", "commands"):
            script = Path(__file__).with_name(f"benchmark_{name}.py")
            subprocess.run([sys.executable, script, "--yaleb", options.yaleb], check=True)


if __name__ == "__main__":
    main()
