"""The one door to a project, for the commands and for any program that stays with it.

What needs torch is imported by the method that uses it, so that a status or an answer stays quick.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from cpal.errors import require
from cpal.labelling.acts import Act, apply_act, is_open
from cpal.labelling.agenda import Agenda, read_agenda
from cpal.labelling.batch_folders import note_added
from cpal.labelling.batches import Drawn
from cpal.labelling.certificates import Target, aim_at, keep_certificates
from cpal.labelling.classes import Names, Renamed, add_classes, canonical, rename_class
from cpal.labelling.judging import record_and_judge
from cpal.labelling.output_files import check_target, may_overwrite
from cpal.labelling.project import STORE, Project
from cpal.labelling.recording import Answer, Recorded
from cpal.labelling.scan_options import ScanOptions
from cpal.labelling.state import Batch, State
from cpal.labelling.status import Status, read_status

if TYPE_CHECKING:
    from cpal.labelling.exporting import Exported, ExportOptions
    from cpal.labelling.gallery import Gallery, Tile
    from cpal.labelling.importing import Imported
    from cpal.labelling.modelling import Models
    from cpal.labelling.pictures import PictureFile
    from cpal.labelling.predicting import Predicted
    from cpal.labelling.setup import Scanned
    from cpal.labelling.suspects import Suspect


class Session:
    """An open project. It takes and returns data, and keeps the state, the features and the graph between calls.

    Between calls it holds no lock on the store, and each call sees what other sessions have done. Any thread may call
    it, but calls take turns: to train while a person answers, open a second session.

    Args:
        folder: the project's folder.
        device: where to compute.
        create: make an empty project if there is none. `initialise` makes a whole one.
    """

    def __init__(self, folder: Path, device: str = "auto", *, create: bool = False) -> None:
        self._project = Project(folder, create, device)
        self._lock = threading.RLock()
        self._is_closed = False
        self.folder = self._project.folder

    @classmethod
    def initialise(cls, folder: Path, options: ScanOptions, device: str = "auto") -> tuple[Self, Scanned]:
        """Make a project or `scan` it, and leave it open. Bad input leaves no project behind."""
        from cpal.labelling import setup

        prepared = setup.prepare(folder.expanduser(), options, device)
        session = cls(folder, device, create=True)
        try:
            with session._turn() as project:
                return session, setup.update(project, prepared)
        except BaseException:
            session.close()
            raise

    @classmethod
    def resume(cls, folder: Path, options: ScanOptions, device: str = "auto") -> tuple[Self, Scanned | None]:
        """`initialise`, unless the project is as the options want it. Then its image folder is not looked at."""
        if (folder.expanduser() / STORE).is_file():
            with cls(folder, device, create=True) as session, session._turn() as project:
                if options.are_met_by(project):
                    return cls(folder, device), None
        return cls.initialise(folder, options, device)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._project.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Reading

    def state(self) -> State:
        """The same object until the project changes, so it must stay as it is."""
        with self._turn() as project:
            return State.of(project)

    def status(self, target: Target | None = None) -> Status:
        """Its progress is towards the target, which is by default the last one of `finishing_batch`."""
        with self._turn() as project:
            if not target:
                return project.cached(read_status)
            with project.transaction():
                keep_certificates(project, target)  # what is called certified must stay so
                return read_status(project, target)

    # Images and classes

    def scan(self, options: ScanOptions | None = None) -> Scanned:
        """Take in new, moved and changed images."""
        from cpal.labelling import setup

        with self._turn() as project:
            prepared = setup.prepare(project.folder, options or ScanOptions(), project.device)
            return setup.update(project, prepared)

    def add_classes(self, names: Iterable[str]) -> list[str]:
        """Add the classes that the project lacks, and return their names."""
        with self._turn() as project, project.transaction():
            return add_classes(project, list(names))

    def rename(self, old: str, new: str, merge: bool = False) -> Renamed:
        """Rename a class, or merge it into another for good."""
        with self._turn() as project:
            return rename_class(project, old, new, merge)

    # Batches

    def next_batch(self, size: int, new: bool = False) -> Drawn:
        """The open batch, or else the most useful items. `new` gives up the rest of an open one."""
        with self._turn_to_draw(size) as project:
            from cpal.labelling.querying import next_batch

            return next_batch(project, self._models, size, new)

    def finishing_batch(
        self, target: Target, size: int | None = None, new: bool = False, ahead: int = 0
    ) -> Drawn | None:
        """The open batch, or else the one that brings the folder nearest to done; None once it is done.

        Args:
            target: the error that the person accepts.
            size: how many questions, unless fewer would end the work. By default, as many as suit it.
            new: give up the rest of an open batch.
            ahead: draw it although so many questions are still open, which then lead it. A person need not wait.
        """
        with self._turn_to_draw(1 if size is None else size) as project:
            from cpal.labelling.finishing import finishing_batch
            from cpal.labelling.scanning import require_unchanged

            require_unchanged(project, project.images())
            return finishing_batch(project, self._models, target, size, new, ahead)

    def review_batch(self, kind: Literal["skipped", "conflicts"], size: int) -> Drawn:
        """Ask again about "can't tell" items, or about disputed ones."""
        with self._turn_to_draw(size) as project:
            from cpal.labelling.querying import review_batch

            return review_batch(project, kind, size)

    def suspects(self) -> list[Suspect]:
        """The people's labels, the likeliest wrong first. Those that were answered again as suspects come last."""
        with self._turn() as project:
            from cpal.labelling.suspects import rank_suspects

            return rank_suspects(project, State.of(project))

    def suspects_batch(self, size: int) -> Drawn:
        """Ask again about the first of `suspects`. The answers replace the old labels, whoever gave those."""
        with self._turn_to_draw(size) as project:
            from cpal.labelling.suspects import suspects_batch

            return suspects_batch(project, size)

    def audit_batch(self, size: int) -> Drawn:
        """The unfinished audit, or else a new one, which freezes the model."""
        with self._turn_to_draw(size) as project:
            from cpal.labelling.querying import audit_batch
            from cpal.labelling.scanning import require_unchanged

            require_unchanged(project, project.images())
            return audit_batch(project, self._models, size)

    def write_batch(self, batch: Batch, parts: int | None = None) -> list[Path]:
        """Write a batch's files in that many parts, or in as many as last time, and return the folder of each."""
        with self._turn() as project:
            from cpal.labelling.batch_files import write_batch

            return write_batch(project, batch, parts)

    # Answers

    def record(self, answers: Iterable[Answer], resolve: bool = False, source: str = "") -> Recorded:
        """Record all of the answers, or none. They are on the disk when this returns.

        Args:
            answers: of a person's several about one item, the last counts. Letter case in a name is ignored.
            resolve: let them replace everyone's earlier ones.
            source: where they came from, for the history.
        """
        answers = [replace(answer, person=canonical(answer.person)) for answer in answers]
        with self._turn() as project:
            return record_and_judge(project, answers, resolve, source)

    def record_file(
        self, path: Path, by: str = "", new_classes: bool = False, resolve: bool = False, names: Names | None = None
    ) -> Imported:
        """The same for a file of labels.

        Args:
            path: a CSV, a workbook or a Label Studio export.
            by: the person who labelled it.
            new_classes: accept unknown labels as new classes.
            resolve: as in `record`.
            names: how to read a name that has passed to another class. None goes by when each row was written.
        """
        from cpal.labelling.importing import import_file

        with self._turn() as project:
            imported = import_file(project, path, by, new_classes, resolve, names)
            with suppress(OSError):  # the answers are safe, and the next batch's writing does this too
                note_added(project)
            return imported

    def act(self, act: Act) -> list[int]:
        """Apply what a person did on the page, unless it has been applied. It is on the disk when this returns.

        Returns:
            The items that somebody else had labelled otherwise in the meantime. Those labels are not overwritten.
        """
        with self._turn() as project:
            return apply_act(project, act)

    # What a page shows

    def aim_at(self, target: Target | None) -> None:
        """Set the target of the agenda and the gallery. None keeps the project's own, if it has one."""
        with self._turn() as project:
            aim_at(project, target or Target.of(project))

    def agenda(self) -> Agenda:
        """It trains no model."""
        with self._turn() as project:
            return project.cached(read_agenda)

    def is_open(self, item: int, turn: int) -> bool:
        """Whether a question of the agenda still waits for its answer."""
        with self._turn() as project:
            return is_open(project, item, turn)

    def picture(self, item: int) -> PictureFile:
        from cpal.labelling.pictures import picture_files

        with self._turn() as project:
            return picture_files(project, [item])[0]

    def gallery(self) -> Gallery:
        """Tiles must go through `note_shown` before a person sees them."""
        with self._turn() as project:
            from cpal.labelling.gallery import read_gallery

            return read_gallery(project, self._models)

    def note_shown(self, tiles: Iterable[Tile]) -> None:
        """An image that is seen with the model's label can never again give a blind answer."""
        with self._turn() as project:
            project.store.add_shown(tile.item for tile in tiles if tile.source == "model")

    def warm_up(self) -> None:
        """Load the features and build the graph, so that no later call waits for that."""
        with self._turn() as project:
            state = State.of(project)
            if state.has_two_classes:
                self._models.classifier(state).learner.own_prediction()

    # Outputs

    def check_output(self, out: Path) -> None:
        """Raise unless an export may go there."""
        with self._turn() as project:
            check_target(project, out)

    def may_overwrite(self, out: Path) -> bool:
        """Whether nothing is there but an untouched earlier output."""
        with self._turn() as project:
            return may_overwrite(project, out)

    def export(self, options: ExportOptions) -> Exported:
        """Write every file with its label and that label's source."""
        with self._turn() as project:
            from cpal.labelling.exporting import export

            return export(project, self._models, options)

    def predict(self, images: Path, out: Path, epsilon: float = 0.1) -> Predicted:
        """Write the model's label, prediction set and confidence for each image in a folder.

        Args:
            images: the folder of new images.
            out: the CSV file.
            epsilon: the share of sets that may miss the true class, which is 1 - coverage.
        """
        with self._turn() as project:
            from cpal.labelling.predicting import predict

            return predict(project, self._models, images, out, epsilon)

    # What every call shares

    @cached_property
    def _models(self) -> Models:
        from cpal.labelling.modelling import Models

        return Models(self._project)

    @contextmanager
    def _turn(self) -> Iterator[Project]:
        """The project, for one thread at a time."""
        with self._lock, self._project.explaining_errors():
            require(not self._is_closed, "This session is closed. Open another.")
            self._project.reopen_if_outdated()
            yield self._project

    @contextmanager
    def _turn_to_draw(self, size: int) -> Iterator[Project]:
        require(size >= 1, f"A batch needs at least one image, got {size}.")
        with self._turn() as project:
            project.images()  # a missing image folder fails here, before a batch is drawn
            yield project
