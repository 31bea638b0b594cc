"""`cpal export` and `cpal predict`: the files that leave a project."""

import csv
import hashlib
import io
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cpal.conformal.calibration import calibrate, named_sets
from cpal.data.images import with_ranges
from cpal.data.ranges import misfits
from cpal.errors import require
from cpal.labelling.guarantee import Verdict, judge
from cpal.labelling.modelling import Classifier, stored_features
from cpal.labelling.project import Project, require_outside
from cpal.labelling.scanning import embed_files, list_files, project_backbone, project_format, require_unchanged
from cpal.labelling.state import State
from cpal.progress import progress
from cpal.writing import atomic, csv_text

EXPORT_COLUMNS = ("path", "label", "source", "suggestions")
PREDICT_COLUMNS = ("path", "label", "source", "set")


def export(
    project: Project,
    out: Path,
    max_error: float | None = None,
    on_average: bool = False,
    commonest: bool = False,
    folders: Path | None = None,
) -> str:
    require(max_error is not None or not (on_average or commonest), "That option needs --max-error.")
    state, root = State.read(project), project.images() if folders else project.find_images()
    _check_target(project, out)
    if folders:
        require_outside(folders, root)
        require(not folders.exists() or not any(folders.iterdir()), f"{folders} is not empty. Choose a new folder.")
    if root:
        require_unchanged(project, root)
    verdict = _guesses(project, state) if max_error is None else judge(project, state, max_error, on_average, commonest)
    names, rows = state.classes.names, []
    for path, item in state.files.items():
        if label := state.labels.get(item) or verdict.labels.get(item):
            rows.append((path, names[label], "person" if item in state.labels else "model", ""))
        else:
            disputed = sorted({each for each in state.said.get(item, {}).values() if each})
            rows.append((path, "", "none", _listed(names[each] for each in verdict.likeliest.get(item, disputed))))
    _write(project, out, [EXPORT_COLUMNS, *rows])
    if folders and root:
        for path, name, _, _ in progress([row for row in rows if row[1]], "Copying"):
            (target := folders / folder_name(name) / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / path, target)
    sources = Counter(row[2] for row in rows)
    summary = "{} files labelled by a person, {} by the model, {} by neither.".format(
        *(sources[each] for each in ("person", "model", "none"))
    )
    return f"{verdict.words}\nWrote {out}: {summary}".lstrip()


def _guesses(project: Project, state: State) -> Verdict:
    """Suggestions from today's model, and no labels."""
    items = sorted(state.paths.keys() - state.labels.keys())
    if not items or len(set(state.training.values())) < 2:
        return Verdict({}, {}, "")
    classifier = Classifier.of(project, state)
    probabilities = classifier.learner.predict_proba(stored_features(project, items))
    return Verdict({}, dict(zip(items, classifier.likeliest(probabilities), strict=True)), "")


def predict(project: Project, folder: Path, out: Path, epsilon: float) -> str:
    require(0 < epsilon < 1, f"--epsilon is a share between 0 and 1, such as 0.1; got {epsilon}.")
    require(folder.is_dir(), f"{folder} is not a folder. Give the folder of the new images.")
    state = State.read(project)
    require_outside(out, folder)
    _check_target(project, out)
    require(
        len(set(state.training.values())) >= 2, f"A model needs labels of two classes. Run: {project.command('next')}"
    )
    listed, backbone, wanted = list_files(folder, {}), project_backbone(project), project_format(project)
    files = embed_files(folder, [file for file in listed if not file.problem], backbone, wanted)
    if unscaled := [file for file in files if file.extremes and file.features is None]:  # the project has none alike
        wanted = with_ranges(wanted, (file.extremes for file in unscaled))
        files += embed_files(folder, unscaled, backbone, wanted)
    lines = [f"Left out: {file.problem}" for file in [*listed, *files] if file.problem]
    lines += misfits({file.path: file.extremes for file in files}, wanted)
    features = {file.path: file.features for file in files if file.features is not None}
    require(features, f"None of the images in {folder} can be read. Check the folder.")
    classifier, names = Classifier.of(project, state), list(state.classes.names.values())
    outputs = torch.from_numpy(classifier.learner.predict_proba(torch.stack(list(features.values()))))
    sets, words = _sets(project, state, classifier, outputs, epsilon)
    top = [names[i] for i in outputs.argmax(1).tolist()]
    _write(
        project,
        out,
        [PREDICT_COLUMNS, *((path, name, "model", each) for path, name, each in zip(features, top, sets, strict=True))],
    )
    return "\n".join([*lines, f"Wrote {out}: {len(features)} images. The labels carry no guarantee.", words])


def _sets(
    project: Project, state: State, classifier: Classifier, outputs: torch.Tensor, epsilon: float
) -> tuple[list[str], str]:
    if not state.reserved:
        return [""] * len(outputs), "There are no sets: they need a sample from cpal init --calibrate, not an audit."
    if waiting := len(state.unanswered(state.reserved)):
        return [""] * len(outputs), f"There are no sets until {waiting} more calibration images are answered."
    known, columns = (
        [item for item in state.reserved if item in state.labels and item in state.paths],
        classifier.learner.classes,
    )
    held_out = classifier.learner.predict_proba(stored_features(project, known))
    calibration = calibrate(held_out, np.array([columns.index(state.labels[item]) for item in known], dtype=int))
    # A reserved image without a label, or without a file, counts as the strangest possible.
    scores = torch.cat([calibration.scores, calibration.scores.new_ones(len(state.reserved) - len(known))])
    sets = named_sets(
        replace(calibration, scores=scores).sets(outputs, epsilon), outputs, list(state.classes.names.values())
    )
    return [_listed(each) for each in sets], (
        f"On average at least {100 - 100 * epsilon:g}% of the sets hold the true class, if these images come from "
        "the same source as the project's first ones."
    )


def folder_name(name: str) -> str:
    """A class as one folder on any system; distinct names stay distinct.

    >>> folder_name("../a"), folder_name("CON"), folder_name("café 1")
    ('%2E.%2Fa', '%43ON', 'café 1')
    """
    unsafe = r'[<>:"/\\|?*%]|^\.|\.$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).'
    return re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", name, flags=re.IGNORECASE)


def _listed(names: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="|", lineterminator="").writerow(names)
    return text.getvalue()


def _check_target(project: Project, out: Path) -> None:
    """Only an untouched earlier output is replaced: any other file may hold somebody's work."""
    require_outside(out, project.find_images())
    require(not out.is_dir(), f"{out} is a folder. Give the name of a CSV file.")
    if out.exists() and out.stat().st_size:
        with out.open("rb") as file:
            own = project.rows(
                "SELECT 1 FROM outputs WHERE sha256 = ?", hashlib.file_digest(file, "sha256").hexdigest()
            )
        require(own, f"{out} holds something else, or has been edited. Choose another name, or delete it.")


def _write(project: Project, out: Path, rows: Iterable[Sequence[str]]) -> None:
    content = csv_text(rows).encode()
    project.rows("INSERT OR IGNORE INTO outputs VALUES (?)", hashlib.sha256(content).hexdigest())
    with atomic(out) as scratch:
        scratch.write_bytes(content)
