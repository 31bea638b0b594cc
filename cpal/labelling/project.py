"""A project's folder and its SQLite store."""

import json
import os
import re
import secrets
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from cpal.errors import CpalError, InputError, require
from cpal.labelling.checksums import CheckedConnection, DamagedTable, error_code, is_damage

FORMAT = 2
STORE = "project.sqlite"
CODE_LETTERS = "bcdfghjklmnpqrstvwxz"
CODE_LENGTH = 6
ID = re.compile(rf"([{CODE_LETTERS}]{{{CODE_LENGTH}}})-(\d{{1,9}})")
"""An item's id: the project's code of consonants and the item's number, which no spreadsheet takes for a date."""
WAIT_SECONDS = 120
"""How long a command waits for another one's lock."""

SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
-- One row for each distinct picture, kept when its files go.
CREATE TABLE items (id INTEGER PRIMARY KEY, pixels TEXT UNIQUE NOT NULL, deep INTEGER NOT NULL);
CREATE TABLE features (item INTEGER PRIMARY KEY REFERENCES items, vector BLOB NOT NULL);
CREATE TABLE reserved (position INTEGER PRIMARY KEY, item INTEGER UNIQUE NOT NULL REFERENCES items);
CREATE TABLE contents (sha256 TEXT PRIMARY KEY, item INTEGER NOT NULL REFERENCES items);
-- A file without an item could not be read.
CREATE TABLE files (path TEXT PRIMARY KEY, stamp TEXT NOT NULL, sha256 TEXT NOT NULL, item INTEGER REFERENCES items);
-- A former name, or a class that was merged, points at its class of today.
CREATE TABLE classes (id INTEGER PRIMARY KEY, name TEXT NOT NULL, now INTEGER REFERENCES classes);
-- Rows are only ever added. No class means "can't tell"; a final answer replaces everyone's before it.
CREATE TABLE answers (
    id INTEGER PRIMARY KEY, item INTEGER NOT NULL REFERENCES items, class INTEGER REFERENCES classes,
    person TEXT NOT NULL, final INTEGER NOT NULL, source TEXT NOT NULL, time TEXT DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE batches (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, parts INTEGER NOT NULL);
CREATE TABLE questions (
    batch INTEGER NOT NULL REFERENCES batches, position INTEGER NOT NULL, item INTEGER NOT NULL REFERENCES items,
    suggestion INTEGER REFERENCES classes, PRIMARY KEY (batch, position));
CREATE TABLE written (path TEXT PRIMARY KEY, sha256 TEXT NOT NULL);
CREATE TABLE outputs (sha256 TEXT PRIMARY KEY);
CREATE TABLE audits (
    attempt INTEGER PRIMARY KEY, batch INTEGER NOT NULL REFERENCES batches, state TEXT NOT NULL,
    average_error REAL, time TEXT DEFAULT CURRENT_TIMESTAMP);
-- What an audit's model said of every item that it was drawn from, the surest first.
CREATE TABLE frozen (
    attempt INTEGER NOT NULL REFERENCES audits, position INTEGER NOT NULL, item INTEGER NOT NULL REFERENCES items,
    classes TEXT NOT NULL, PRIMARY KEY (attempt, position));
CREATE TABLE predictions (item INTEGER PRIMARY KEY REFERENCES items, class INTEGER NOT NULL REFERENCES classes);
"""
ADDED_IN_FORMAT_2 = """
-- The least and the largest value of each 16-bit or float file, and which of the project's ranges it shares.
CREATE TABLE extremes (sha256 TEXT PRIMARY KEY, range_name TEXT NOT NULL, low REAL NOT NULL, high REAL NOT NULL)
"""


class Project:
    """An open store. Every change is one transaction, which is on the disk before it is acknowledged."""

    def __init__(self, folder: Path, connection: CheckedConnection, device: str) -> None:
        self.folder = folder
        self.db = connection
        self.device = device  # where this command computes; it is not stored

    def transaction(self, write: bool = True) -> AbstractContextManager[None]:
        return self.db.transaction(write)

    def rows(self, query: str, *values: Any) -> list[Any]:
        """Run any SQL statement, and return the rows that it gives."""
        return self.db.execute(query, values).fetchall()

    def setting(self, name: str) -> Any:
        """A stored setting, or None."""
        found = self.rows("SELECT value FROM settings WHERE name = ?", name)
        return json.loads(found[0][0]) if found else None

    def set(self, **settings: Any) -> None:
        values = [(name, json.dumps(value)) for name, value in settings.items()]
        self.db.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", values)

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
        """A command line for this project, ready to paste."""
        return shlex.join(["cpal", name, str(self.folder), *map(str, arguments)])


@contextmanager
def open_project(folder: Path, create: bool = False, device: str = "auto") -> Iterator[Project]:
    """The project in a folder. A database error in the block becomes a `CpalError` that says what to do."""
    folder = folder.expanduser()
    require(create or (folder / STORE).is_file(), f"{folder} is not a cpal project. Make one with cpal init.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        store = sqlite3.connect(folder / STORE, timeout=WAIT_SECONDS, isolation_level=None, factory=CheckedConnection)
        with closing(store):
            project = Project(folder, store, device)
            _prepare(project, create)
            yield project
    except sqlite3.DatabaseError as error:
        raise CpalError(f"{folder / STORE}: {error}. {_remedy(folder, error)}") from None


def _prepare(project: Project, create: bool) -> None:
    """Make the store or migrate it where that is needed, and turn its checksums on."""
    try:
        project.db.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON")
    except UnicodeDecodeError:  # SQLite's complaint quotes the damaged bytes
        raise DamagedTable("sqlite_master") from None
    version = _version(project)
    if not version and (project.folder / "batches").exists():
        raise sqlite3.DatabaseError("it is empty, although the project has batches")
    require(version or create, f"{project.folder} is not a whole cpal project. Run cpal init again.")
    if version < FORMAT:
        try:
            _make_current(project)
        except sqlite3.DatabaseError as error:
            if not version or is_damage(error) or error_code(error) == sqlite3.SQLITE_BUSY:
                raise
            project.rows("PRAGMA query_only = ON")  # on a full or read-only disk, format 1 is read as it is
            return
    project.db.guard()


def _version(project: Project) -> int:
    """The store's format, checked against its tables; 0 for an empty store."""
    with project.transaction(write=False):
        [(version,)] = project.rows("PRAGMA user_version")
        tables = {name for (name,) in project.rows("SELECT name FROM sqlite_master")}
    newer = f"{project.folder} was made by a newer cpal. Upgrade cpal; if there is none newer, restore it from a copy."
    require(version <= FORMAT, newer)
    if "checksums" in tables:
        version_of_tables = FORMAT
    elif tables:
        version_of_tables = 1
    else:
        version_of_tables = 0
    if version != version_of_tables:
        raise sqlite3.DatabaseError("its header is damaged")
    return int(version)


def _make_current(project: Project) -> None:
    """Make the tables, or add those of format 2. The images are read again by the next `cpal init`: see `migration`."""
    with project.transaction():
        version = _version(project)  # another command may have come first
        if not version:
            for statement in SCHEMA.split(";\n"):
                project.rows(statement)
            code = "".join(secrets.choice(CODE_LETTERS) for _ in range(CODE_LENGTH))
            project.set(code=code, whole_pictures=True)
        if version < FORMAT:
            project.rows(ADDED_IN_FORMAT_2)
            project.db.add_checksums()
            project.rows(f"PRAGMA user_version = {FORMAT}")


def _remedy(folder: Path, error: sqlite3.DatabaseError) -> str:
    init = shlex.join(["cpal", "init", str(folder)])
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
