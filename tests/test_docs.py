"""The manual's examples run, and its names and links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cpal.cli import report
from cpal.experiment.tables import read_csv

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    found = (re.match(r"(python -m cpal\.train|\./run train)(.*)", line) for line in lines)
    return [shlex.split(match[2], comments=True) for match in found if match]


@pytest.mark.parametrize(
    "arguments", [each for page in PAGES if page.stem != "extending" for each in commands(page)], ids=" ".join
)
def test_a_command_runs_in_small(run, photos, backbone, arguments):
    """A sweep's first job stands for the sweep, and digits for data that the tests do not have."""
    overrides = []
    for argument in arguments:
        if argument == "data.root=photos":
            overrides.append(f"data.root={photos}")
        elif argument == "data.root=features.npz":
            np.savez(photos / "features.npz", features=np.eye(3).repeat(30, 0), labels=np.arange(3).repeat(30))
            overrides.append(f"data.root={photos / 'features.npz'}")
        elif argument == "features=dinov2":
            overrides += [argument, f"features.name='{backbone}'", "features.size=32"]
        elif argument.startswith("data.root="):
            overrides += ["data=digits", "data.size=32"]
        elif not argument.startswith(("-m", "+launcher=")):
            overrides.append(argument.split(",")[0] if "-m" in arguments else argument)
    if "+experiment=caltech_svm" in overrides:
        overrides.append("features.words=16")
    elif "+experiment=cold_start" in overrides:
        overrides.append("split.pool=60")
    elif not any("svm" in each or "logistic" in each for each in overrides):
        overrides.append("learner.recipe.steps=2")
    assert run(*overrides, "trials=1", "budgets=[5]")["acquired"].max() == 5


@pytest.mark.filterwarnings("ignore")
def test_the_library_examples(run, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [arguments] = commands(ROOT / "docs" / "library.md")
    run(*arguments, "trials=1", "learner.recipe.steps=20", into="outputs/photos")
    names = {}
    for block in blocks(PAGES[0], "python") + blocks(ROOT / "docs" / "library.md", "python"):
        exec(block, names)
    assert names["model"].predict("photos/red/00.png") == ["red"]


def test_the_example_of_ones_own_parts(command, tmp_path):
    page = ROOT / "docs" / "extending.md"
    for block in blocks(page, "python") + blocks(page, "yaml"):
        path = tmp_path / block.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block)
    runs = [command(*arguments, "wandb.mode=disabled") for arguments in commands(page)]
    for done in [*runs, command(module="use")]:
        assert done.returncode == 0, done.stderr
    results = read_csv(next(tmp_path.glob("outputs/stripes*/results.csv")))
    assert set(results["strategy"]) == {"LargestSets", "random"} and set(results["data"]) == {"stripes"}
    report(tmp_path / "outputs")
    assert any((tmp_path / "outputs" / "report").rglob("*.pdf"))


USE_EACH_NAME = """
import sys
import cpal
assert not {"torch", "numpy"} & sys.modules.keys(), "import cpal must be instant"
assert not hasattr(cpal, "misspelt") and not hasattr(cpal.data, "misspelt")
for name in sys.argv[1:]:
    # Forgotten each time, so that no name works only because of an earlier one.
    for module in [each for each in sys.modules if each.partition(".")[0] == "cpal"]:
        del sys.modules[module]
    import cpal
    eval(name)
"""


def test_every_name_works_after_a_plain_import():
    text = " ".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = sorted(set(re.findall(r"(?<![\w/.-])cpal(?:\.\w+)+", text)))
    assert "cpal.errors.InputError" in names
    after_another = "cpal.ActiveLearner, cpal.learners.rlsdla.LcRlsdla"
    subprocess.run([sys.executable, "-c", USE_EACH_NAME, *names, after_another], cwd=ROOT, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        assert not heading or f"# {heading.replace('-', ' ')}\n" in path.read_text(encoding="utf-8").lower().replace(
            "-", " "
        )
