"""The manual's examples run, and its names and links lead somewhere."""

import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import TensorDataset
from torchvision.transforms import v2

import cpal
from cpal.cli.experiments import report
from cpal.experiment.tables import read_csv
from tests.learners.projects import Pairs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_FILES = [ROOT / "docs" / "extending.md", ROOT / "docs" / "lightning.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    found = (re.match(r"(python -m cpal\.train|\./run train)(.*)", line) for line in lines)
    return [shlex.split(match[2], comments=True) for match in found if match]


@pytest.mark.parametrize(
    "arguments",
    [each for page in PAGES if page not in WITH_FILES for each in commands(page)] + commands(WITH_FILES[1])[2:],
    ids=" ".join,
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
        elif argument == "data.download=true":
            overrides += ["data=digits", "split.initial=20", "split.validation=20"]
        elif argument.startswith("data.root="):
            overrides += ["data=digits", "data.size=32"]
        elif not argument.startswith(("-m", "+launcher=")):
            overrides.append(argument.split(",")[0] if "-m" in arguments else argument)
    if "+experiment=caltech_svm" in overrides:
        overrides.append("features.words=16")
    elif "+experiment=cifar10_resnet" in overrides:
        overrides += ["model.width=2", "trainer.max_epochs=1"]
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
    digits = cpal.data.digits()
    names = {
        "MyModule": partial(Pairs, num_classes=10, inputs=14 * 14),
        "dataset": TensorDataset(digits.inputs[:600] / 255, digits.labels[:600]),
        "crop_and_flip": v2.Compose([v2.RandomCrop(14, padding=1), v2.RandomHorizontalFlip()]),
    }
    for block in blocks(PAGES[0], "python") + blocks(ROOT / "docs" / "library.md", "python"):
        exec(block.replace("max_epochs=20", "max_epochs=1"), names)
    assert isinstance(names["module"], Pairs) and len(names["module"].trainer.train_dataloader.dataset) == 500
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


@pytest.mark.filterwarnings("ignore")
def test_the_lightning_project(run, tmp_path, monkeypatch):
    page = ROOT / "docs" / "lightning.md"
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    project, loop, sets = blocks(page, "python")
    (tmp_path / "project.py").write_text(project)
    names = {}
    exec(loop, names)
    assert (names["active"].predict(names["data"].test) == names["data"].test.tensors[1].numpy()).mean() > 0.75
    exec(sets, names)
    assert len(names["positions"]) == 20 and names["sets"].any(1).all()
    results = run(*commands(page)[0], "trainer.max_epochs=2", "trials=1")
    assert set(results["strategy"]) == {"cpal_lr", "margin", "bald", "random"}
    del sys.modules["project"]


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
