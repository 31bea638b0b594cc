"""The page's export: written once the folder is done, and from then on kept in step with the answers."""

from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from cpal.cli.sentences.export import describe_export
from cpal.errors import InputError
from cpal.labelling.agenda import Agenda
from cpal.labelling.project import FolderChanged
from cpal.labelling.session import Session

if TYPE_CHECKING:
    from cpal.labelling.exporting import Exported


class ExportFile:
    def __init__(self, session: Session, out: Path | None, say: Callable[[str], None]) -> None:
        self.latest: tuple[tuple[int, ...], Exported] | None = None
        """With the version of the agenda that it is of."""
        self.warning = ""
        """That the file is out of date, if it is."""
        self._session = session
        self._out = out
        self._say = say
        self._was_done = False

    def update(self, agenda: Agenda) -> None:
        from cpal.labelling.exporting import ExportOptions

        file = self._out or self._free_file()
        is_current = self.latest is not None and self.latest[0] == agenda.version
        is_needed = not is_current if file.is_file() else agenda.is_done
        if not is_needed:
            return
        try:
            exported = self._session.export(ExportOptions(file, agenda.target))
        except InputError as error:
            if agenda.is_done or isinstance(error, FolderChanged):
                raise
            if not self.warning:  # no bound holds, and the model's labels must not go out without one
                self.warning = f"{file.name} is out of date. It is written again once the folder is done."
                self._say(self.warning)
            return
        if agenda.is_done and not self._was_done:
            self._say(f"The folder is done.\n{describe_export(exported, self._session.folder)}")
        self._was_done = agenda.is_done
        self.warning = ""
        self.latest = (agenda.version, exported)

    def _free_file(self) -> Path:
        """In the project's folder. One that a person has edited stays."""
        names = chain(["labels.csv"], (f"labels-copy-{number}.csv" for number in count(1)))
        return next(filter(self._session.may_overwrite, (self._session.folder / name for name in names)))
