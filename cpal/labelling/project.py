"""A project's folder: opening its store, finding its images, and what to do when the store fails."""

import os
import re
import secrets
import shlex
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from cpal.errors import CpalError, InputError, require
from cpal.labelling.checksums import DamagedTable, error_code, is_damage
from cpal.labelling.old_audits import convert_audits
from cpal.labelling.store import FORMAT, Store

T = TypeVar("T")

STORE = "project.sqlite"
OPEN_FILE = "open.csv"
"""In the folder of a batch that is partly answered."""
CODE_LETTERS = "bcdfghjklmnpqrstvwxz"
CODE_LENGTH = 6
ID = re.compile(rf"([{CODE_LETTERS}]{{{CODE_LENGTH}}})-(\d{{1,9}})")
"""An item's id: the project's code of consonants and the item's number, which no spreadsheet takes for a date."""


class FolderChanged(InputError):
    """The image folder is not as it was last scanned."""


class Project:
    """A project's folder, with its store open."""

    def __init__(self, folder: Path, create: bool = False, device: str = "auto") -> None:
        folder = folder.expanduser()
        require(create or (folder / STORE).is_file(), f"{folder} is not a cpal project. Make one with cpal init.")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.device = device  # where to compute; it is not stored
        with self.explaining_errors():
            self.store = _open_store(folder, create)
        self._cache: dict[Callable[[Project], Any], tuple[tuple[int, ...], Any]] = {}

    def close(self) -> None:
        self.store.close()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """A database error in the block becomes a `CpalError` that says what to do."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise CpalError(f"{self.folder / STORE}: {error}. {_remedy(self.folder, error)}") from None

    def reopen_if_outdated(self) -> None:
        """A copy in memory does not follow its file, which another command may yet be able to write."""
        if self.store.is_outdated_copy():
            outdated = self.store
            self.store = _open_store(self.folder, create=False)
            self._cache = {}
            outdated.close()

    def cached(self, read: Callable[[Project], T], *tables: str) -> T:
        """What `read` gives in one transaction. It runs again once those tables, by default any, have changed."""
        with self.transaction(write=False):
            revision = self.store.revision(*tables)
            if read not in self._cache or self._cache[read][0] != revision:
                self._cache[read] = (revision, read(self))
            return self._cache[read][1]

    def transaction(self, write: bool = True) -> AbstractContextManager[None]:
        return self.store.transaction(write)

    def setting(self, name: str) -> Any:
        """A stored setting, or None."""
        return self.store.setting(name)

    def set(self, **settings: Any) -> None:
        self.store.set(**settings)

    def set_image_folder(self, images: Path) -> None:
        """Store the image folder's absolute path, and a relative one for when it moves together with the project."""
        images = images.resolve()
        folder = self.folder.resolve()
        relative = os.path.relpath(images, folder) if images.drive == folder.drive else ""
        self.set(images=[str(images), relative])

    def find_images(self) -> Path | None:
        """The image folder, or None if it is gone."""
        for place in self.setting("images") or ():
            if place and (self.folder / place).is_dir():
                return (self.folder / place).resolve()
        return None

    def images(self) -> Path:
        """The image folder, or an error if it is gone."""
        folder = self.find_images()
        if folder is None:
            raise InputError(f"The image folder is gone. Say where it is: {self.command('init')} --images FOLDER")
        return folder

    def command(self, name: str, *arguments: object) -> str:
        return command_line(self.folder, name, *arguments)


@contextmanager
def open_project(folder: Path, create: bool = False, device: str = "auto") -> Iterator[Project]:
    """The project in a folder, for one block."""
    with closing(Project(folder, create, device)) as project, project.explaining_errors():
        yield project


def command_line(folder: Path, name: str, *arguments: object) -> str:
    """A command for the project in a folder, ready to paste."""
    quote = _windows_word if sys.platform == "win32" else shlex.quote
    return " ".join(quote(str(word)) for word in ["cpal", name, folder, *arguments])


def _windows_word(word: str) -> str:
    """Double quotes are the only ones that both cmd and PowerShell know, and no path there can hold one."""
    return word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"'


def _open_store(folder: Path, create: bool) -> Store:
    store = Store.connect(folder / STORE)
    try:
        return _prepared(store, folder, create)
    except BaseException:
        store.close()
        raise


def _prepared(store: Store, folder: Path, create: bool) -> Store:
    """The store in today's format, with its checksums on."""
    store.configure()
    found = store.format()
    newer = f"{folder} was made by a newer cpal. Upgrade cpal; if there is none newer, restore it from a copy."
    require(found <= FORMAT, newer)
    if not found and (folder / "batches").exists():
        raise sqlite3.DatabaseError("it is empty, although the project has batches")
    require(found or create, f"{folder} is not a whole cpal project. Run cpal init again.")
    if found < FORMAT:
        code = "".join(secrets.choice(CODE_LETTERS) for _ in range(CODE_LENGTH))
        try:
            store.upgrade(settings_if_new={"code": code, "whole_pictures": True}, convert=convert_audits)
        except sqlite3.DatabaseError as error:
            if not found or is_damage(error) or error_code(error) == sqlite3.SQLITE_BUSY:
                raise
            return store.upgraded_copy(convert_audits)  # on a full or read-only disk, the project can still be read
    store.guard()
    return store


def _remedy(folder: Path, error: sqlite3.DatabaseError) -> str:
    init = command_line(folder, "init")
    restore = "Restore it from a copy, or start a new project from your last export with cpal init --labels."
    if isinstance(error, DamagedTable) and error.table == "features":
        return f"Embed the images again: {init}"
    if error_code(error) == sqlite3.SQLITE_CORRUPT:
        return f"Try `{init}`. If that fails too: {restore}"
    if is_damage(error):
        return restore
    if error_code(error) == sqlite3.SQLITE_BUSY:
        return "Wait for the other cpal command to end, and run the command again."
    return "Check that the disk has room and can be written, and run the command again."


def item_id(code: str, item: int) -> str:
    return f"{code}-{item:05}"


def require_outside(path: Path, images: Path | None) -> None:
    inside = images is not None and path.resolve().is_relative_to(images.resolve())
    require(not inside, f"{path} lies in the image folder, where cpal never writes. Choose another place.")
