"""Let the jobs of a sweep agree on which of them logs a run that they share, even from different machines."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from cpal.store import digest


class Claims:
    """One job's view of its sweep's claims. Each is a folder, since only the first to rename one there succeeds.

    Args:
        sweep: the sweep's folder.
        job: the job's.
    """

    def __init__(self, sweep: Path, job: Path) -> None:
        self.folder = sweep / "wandb"
        self.owner = digest(os.path.relpath(job, sweep))
        self.token = self._first("token", uuid.uuid4().hex)
        """Makes its runs' ids the same in every job and attempt."""

    def claim(self, run: str) -> bool:
        """Whether this job is the one to log it."""
        return self._first(digest(run), self.owner) == self.owner

    def release(self, run: str) -> None:
        """Leave it to another job, since this one has failed."""
        shutil.rmtree(self.folder / digest(run), ignore_errors=True)

    def _first(self, name: str, value: str) -> str:
        """The value of whoever gave one for this name first. Empty while that is being released."""
        claim = self.folder / name
        if not claim.exists():
            scratch = self.folder / f".{uuid.uuid4().hex}"
            scratch.mkdir(parents=True)
            (scratch / value).touch()
            with suppress(OSError):  # another job was quicker
                scratch.rename(claim)
            shutil.rmtree(scratch, ignore_errors=True)
        return next((path.name for path in claim.glob("[0-9a-f]*")), "")
