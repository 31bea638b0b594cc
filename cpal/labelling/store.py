"""A project's tables, and all the SQL that names them. It takes and returns plain data, and decides nothing.

A new project is made as one of format 1 and then upgraded, so that new and old ones have the same tables.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cpal.labelling.checksums import CheckedConnection, DamagedTable

FORMAT = 2
WAIT_SECONDS = 120
"""How long a command waits for another one's lock."""

# In these scripts, a semicolon at the end of a line ends a statement.
TABLES_OF_FORMAT_1 = """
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
CREATE TABLE extremes (sha256 TEXT PRIMARY KEY, range_name TEXT NOT NULL, low REAL NOT NULL, high REAL NOT NULL);
-- The scan in which a path first had a file.
ALTER TABLE files ADD COLUMN arrival INTEGER NOT NULL DEFAULT 0;
-- The last item of each path that has since lost it.
CREATE TABLE vacated (path TEXT PRIMARY KEY, item INTEGER NOT NULL REFERENCES items);
-- Each item's picture as it was first seen, in small.
CREATE TABLE sketches (
    item INTEGER PRIMARY KEY REFERENCES items, side INTEGER NOT NULL, white REAL NOT NULL, taken TEXT NOT NULL,
    levels BLOB NOT NULL);
-- The further pixel hashes of an item, from files that were saved anew.
CREATE TABLE resaves (pixels TEXT PRIMARY KEY, item INTEGER NOT NULL REFERENCES items);
-- An item whose file took the place of another's, and may not show the same picture.
CREATE TABLE replacements (item INTEGER PRIMARY KEY REFERENCES items, old INTEGER NOT NULL REFERENCES items);
-- The classes in whose folders an item lay, when labels were last taken from the folders.
CREATE TABLE sorted_into (
    item INTEGER NOT NULL REFERENCES items, class INTEGER NOT NULL REFERENCES classes, PRIMARY KEY (item, class));
-- The items whose labels have been offered as likely wrong.
CREATE TABLE suspects (item INTEGER PRIMARY KEY REFERENCES items, waiting INTEGER NOT NULL, reviews INTEGER NOT NULL);
"""


class FileRow(NamedTuple):
    path: str
    stamp: str
    sha256: str
    item: int | None


class AnswerRow(NamedTuple):
    id: int
    item: int
    label: int | None
    person: str
    final: bool


class Store:
    """An open SQLite file. Every change is one transaction, which is on the disk before it is acknowledged.

    Any thread may use it, but only one at a time.
    """

    def __init__(self, connection: CheckedConnection) -> None:
        self._db = connection
        self._rollbacks = 0
        self._copied_from: tuple[Store, tuple[int, ...]] | None = None

    # Opening and formats

    @staticmethod
    def connect(path: Path) -> "Store":
        connection = sqlite3.connect(
            path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False, factory=CheckedConnection
        )
        return Store(connection)

    def close(self) -> None:
        self._db.close()
        if self._copied_from:
            original, _ = self._copied_from
            original.close()

    def configure(self) -> None:
        try:
            self._db.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON")
        except UnicodeDecodeError:  # SQLite's complaint quotes the damaged bytes
            raise DamagedTable("sqlite_master") from None

    def format(self) -> int:
        """0 for an empty store. Unless it is newer than `FORMAT`, it is checked against the tables."""
        with self.transaction(write=False):
            stated = int(self._value("PRAGMA user_version"))
            tables = self._column("SELECT name FROM sqlite_master")
        if "checksums" in tables:
            of_tables = FORMAT
        elif tables:
            of_tables = 1
        else:
            of_tables = 0
        if stated <= FORMAT and stated != of_tables:
            raise sqlite3.DatabaseError("its header is damaged")
        return stated

    def upgrade(self, settings_if_new: Mapping[str, Any]) -> None:
        """Make the tables, or add those of format 2. The next `cpal init` reads the images again: see `migration`."""
        with self.transaction():
            found = self.format()  # another command may have come first
            if not found:
                self._run_script(TABLES_OF_FORMAT_1)
                self.set(**settings_if_new)
            if found < FORMAT:
                self._run_script(ADDED_IN_FORMAT_2)
                self._db.add_checksums()
                self._write(f"PRAGMA user_version = {FORMAT}")

    def upgraded_copy(self) -> "Store":
        """A copy in memory, in today's format. It refuses changes, which would be lost, and closes this store too."""
        copy = Store(CheckedConnection(":memory:", isolation_level=None, check_same_thread=False))
        copy.configure()
        with self.transaction(write=False):
            copy._copied_from = (self, self.revision())
            self._db.backup(copy._db)
        copy.upgrade({})
        copy.guard()
        copy._rows("PRAGMA query_only = ON")
        return copy

    def is_outdated_copy(self) -> bool:
        if not self._copied_from:
            return False
        original, revision = self._copied_from
        return original.revision() != revision

    # Transactions and damage

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """One transaction, or part of the one that is open. A writer takes the lock before it reads anything."""
        try:
            with self._db.transaction(write):
                yield
        except BaseException:
            self._rollbacks += 1
            raise

    def revision(self) -> tuple[int, ...]:
        """Differs after any change: another connection's, this one's, or the undoing of one."""
        return self._value("PRAGMA data_version"), self._db.total_changes, self._rollbacks

    def guard(self) -> None:
        """From now on, verify each table before it is first used, and keep its checksum up to date."""
        self._db.guard()

    def verify_and_repair(self) -> bool:
        """Check every table afresh, and say whether features or sketches were dropped, which `cpal init` makes again.

        No other damage can be repaired.
        """
        self._db.forget_verified()
        self._db.verify(*self._db.unverified - {"features", "sketches"})
        were_dropped = False
        for table in ("features", "sketches"):
            try:
                self._db.verify(table)
            except DamagedTable:
                self._db.empty_damaged(table)
                were_dropped = True
        self._db.mend_unused_pages()
        return were_dropped

    # settings

    def setting(self, name: str) -> Any:
        """A stored setting, or None."""
        text = self._value("SELECT value FROM settings WHERE name = ?", name)
        return None if text is None else json.loads(text)

    def set(self, **settings: Any) -> None:
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        self._write_many("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

    # items

    def last_item(self) -> int:
        """Items are numbered from 1 to this, without gaps."""
        return self._value("SELECT coalesce(max(id), 0) FROM items")

    def item_with_pixels(self, pixel_hash: str, is_deep: bool) -> int:
        """The item of a picture, which is made if it is new."""
        self._write("INSERT OR IGNORE INTO items (pixels, deep) VALUES (?, ?)", pixel_hash, is_deep)
        return self._value("SELECT id FROM items WHERE pixels = ?", pixel_hash)

    def find_pixels(self, pixel_hash: str) -> int | None:
        """The item that has this hash, as its first or from a file that was saved anew."""
        first = self._value("SELECT id FROM items WHERE pixels = ?", pixel_hash)
        return first or self._value("SELECT item FROM resaves WHERE pixels = ?", pixel_hash)

    def picture(self, item: int) -> tuple[str, bool]:
        """An item's pixel hash, and whether it is deep."""
        [(pixel_hash, is_deep)] = self._rows("SELECT pixels, deep FROM items WHERE id = ?", item)
        return pixel_hash, bool(is_deep)

    def set_pixels(self, item: int, pixel_hash: str) -> None:
        """Does nothing if another item has that hash."""
        self._write("UPDATE OR IGNORE items SET pixels = ? WHERE id = ?", pixel_hash, item)

    def set_deep(self, item: int, is_deep: bool) -> None:
        self._write("UPDATE items SET deep = ? WHERE id = ?", is_deep, item)

    # sketches, resaves and replacements

    def sketch(self, item: int) -> tuple[int, float, str, bytes] | None:
        rows = self._rows("SELECT side, white, taken, levels FROM sketches WHERE item = ?", item)
        return rows[0] if rows else None

    def add_sketch(self, item: int, sketch: tuple[int, float, str, bytes]) -> None:
        """Does nothing if the item has one."""
        self._write("INSERT OR IGNORE INTO sketches VALUES (?, ?, ?, ?, ?)", item, *sketch)

    def drop_sketch(self, item: int) -> None:
        self._write("DELETE FROM sketches WHERE item = ?", item)

    def add_resave(self, pixel_hash: str, item: int) -> None:
        self._write("INSERT OR IGNORE INTO resaves VALUES (?, ?)", pixel_hash, item)

    def replaced_items(self) -> dict[int, int]:
        """For each item that took the place of another, that other one. They stay once it is answered, or gone."""
        return dict(self._rows("SELECT item, old FROM replacements ORDER BY item"))

    def add_replaced_items(self, old_of_new: Mapping[int, int]) -> None:
        self._write_many("INSERT OR REPLACE INTO replacements VALUES (?, ?)", old_of_new.items())

    # contents

    def contents(self) -> dict[str, int]:
        """The item of every checksum that a file has had, the oldest first."""
        return dict(self._rows("SELECT sha256, item FROM contents ORDER BY rowid"))

    def item_of_content(self, sha256: str) -> int | None:
        return self._value("SELECT item FROM contents WHERE sha256 = ?", sha256)

    def embedded_contents(self) -> list[str]:
        """The checksums whose items have features and a sketch."""
        return self._column("SELECT sha256 FROM contents JOIN features USING (item) JOIN sketches USING (item)")

    def add_content(self, sha256: str, item: int) -> None:
        self._write("INSERT INTO contents VALUES (?, ?)", sha256, item)

    def move_content(self, sha256: str, item: int) -> None:
        self._write("UPDATE contents SET item = ? WHERE sha256 = ?", item, sha256)

    # files

    def files(self) -> list[FileRow]:
        """Every file of the last scan, by path."""
        return [FileRow(*row) for row in self._rows("SELECT path, stamp, sha256, item FROM files ORDER BY path")]

    def items_by_path(self) -> dict[str, int]:
        """The item of each readable file, by path."""
        return dict(self._rows("SELECT path, item FROM files WHERE item IS NOT NULL ORDER BY path"))

    def paths_by_arrival(self) -> list[str]:
        """The readable files, the oldest path first. Those that came in one scan are sorted by name."""
        return self._column("SELECT path FROM files WHERE item IS NOT NULL ORDER BY arrival, path")

    def vacated_paths(self) -> dict[str, int]:
        """The last item of each path that once had a readable file, and now has none."""
        return dict(self._rows("SELECT path, item FROM vacated ORDER BY rowid"))

    def replace_files(self, files: Iterable[FileRow]) -> None:
        with self.transaction():
            last_items = self.vacated_paths() | self.items_by_path()
            arrivals = dict(self._rows("SELECT path, arrival FROM files"))
            now = max(arrivals.values(), default=0) + 1
            rows = [(*file, arrivals.get(file.path, now)) for file in files]
            self._write("DELETE FROM files")
            self._write_many("INSERT INTO files (path, stamp, sha256, item, arrival) VALUES (?, ?, ?, ?, ?)", rows)
            readable = self.items_by_path()
            self._write("DELETE FROM vacated")
            vacated = [(path, item) for path, item in last_items.items() if path not in readable]
            self._write_many("INSERT INTO vacated VALUES (?, ?)", vacated)

    def move_file(self, path: str, item: int) -> None:
        self._write("UPDATE files SET item = ? WHERE path = ?", item, path)

    # features

    def vectors(self) -> Iterator[tuple[int, bytes]]:
        """Each embedded item with its vector, one at a time. Use them up inside a transaction."""
        return self._db.execute("SELECT item, vector FROM features")

    def vector_bytes(self) -> int:
        """The length of a vector; 0 if there is none."""
        return self._value("SELECT length(vector) FROM features LIMIT 1") or 0

    def features_checksum(self) -> int:
        """Changes with any vector, and is read without reading them."""
        return self._db.stored_total("features")

    def add_vector(self, item: int, vector: bytes) -> None:
        """Does nothing if the item has one."""
        self._write("INSERT OR IGNORE INTO features VALUES (?, ?)", item, vector)

    def drop_vector(self, item: int) -> None:
        self._write("DELETE FROM features WHERE item = ?", item)

    def drop_deep_vectors(self) -> None:
        self._write("DELETE FROM features WHERE item IN (SELECT id FROM items WHERE deep)")

    def drop_all_vectors(self) -> None:
        self._write("DELETE FROM features")

    # extremes

    def extremes(self) -> list[tuple[str, Any, float, float]]:
        """(checksum, name of the range, least value, largest value) of each deep file."""
        return self._rows("SELECT sha256, range_name, low, high FROM extremes")

    def save_extremes(self, rows: Iterable[tuple[str, str, float, float]]) -> None:
        self._write_many("INSERT OR REPLACE INTO extremes VALUES (?, ?, ?, ?)", rows)

    # reserved

    def reserved(self) -> list[int]:
        """The calibration sample, in the order of its draw."""
        return self._column("SELECT item FROM reserved ORDER BY position")

    def reserve(self, items: Iterable[int]) -> None:
        self._write_many("INSERT INTO reserved (item) VALUES (?)", [(item,) for item in items])

    # sorted_into

    def sorted_into(self) -> list[tuple[int, int]]:
        """(item, class) for each class's folder that an item was last seen in."""
        return self._rows("SELECT item, class FROM sorted_into")

    def set_sorted_into(self, classes: Mapping[int, Iterable[int]]) -> None:
        """Other items keep theirs."""
        rows = [(item, label) for item, labels in classes.items() for label in labels]
        with self.transaction():
            self._write_many("DELETE FROM sorted_into WHERE item = ?", [(item,) for item in classes])
            self._write_many("INSERT INTO sorted_into VALUES (?, ?)", rows)

    # suspects

    def reviews(self) -> dict[int, int]:
        """How often each item that has been offered as a suspect was answered as one."""
        return dict(self._rows("SELECT item, reviews FROM suspects"))

    def waiting_suspects(self) -> list[int]:
        return self._column("SELECT item FROM suspects WHERE waiting")

    def open_suspects(self, items: Iterable[int]) -> None:
        query = "INSERT INTO suspects VALUES (?, 1, 0) ON CONFLICT (item) DO UPDATE SET waiting = 1"
        self._write_many(query, [(item,) for item in items])

    def close_suspects(self, items: Iterable[int]) -> None:
        query = "UPDATE suspects SET waiting = 0, reviews = reviews + 1 WHERE item = ?"
        self._write_many(query, [(item,) for item in items])

    # classes

    def classes(self) -> list[tuple[int, str, int]]:
        """(id, name, id of today's class) of each class and each former name, the oldest first."""
        return self._rows("SELECT id, name, coalesce(now, id) FROM classes ORDER BY id")

    def add_classes(self, names: Iterable[str]) -> None:
        self._write_many("INSERT INTO classes (name) VALUES (?)", [(name,) for name in names])

    def add_former_name(self, class_id: int, name: str) -> None:
        self._write("INSERT INTO classes (name, now) VALUES (?, ?)", name, class_id)

    def set_class_name(self, class_id: int, name: str) -> None:
        self._write("UPDATE classes SET name = ? WHERE id = ?", name, class_id)

    def merge_class(self, source: int, target: int) -> None:
        """Point a class, and all that points at it, at another."""
        self._write("UPDATE classes SET now = ? WHERE coalesce(now, id) = ?", target, source)

    # answers

    def answers(self) -> list[AnswerRow]:
        """Every answer ever given, the oldest first."""
        rows = self._rows("SELECT id, item, class, person, final FROM answers ORDER BY id")
        return [AnswerRow(number, item, label, person, bool(final)) for number, item, label, person, final in rows]

    def add_answers(self, answers: Iterable[tuple[int, int | None, str]], final: bool, source: str) -> None:
        """Each answer is (item, class, person)."""
        rows = [(*answer, final, source) for answer in answers]
        self._write_many("INSERT INTO answers (item, class, person, final, source) VALUES (?, ?, ?, ?, ?)", rows)

    def move_answer(self, answer: int, item: int) -> None:
        self._write("UPDATE answers SET item = ? WHERE id = ?", item, answer)

    # batches and questions

    def batch(self, number: int) -> tuple[str, int]:
        """A batch's kind, and its number of parts."""
        [(kind, parts)] = self._rows("SELECT kind, parts FROM batches WHERE number = ?", number)
        return kind, parts

    def last_batch(self, kinds: Sequence[str]) -> int | None:
        """The number of the last batch of any of these kinds."""
        marks = ", ".join("?" * len(kinds))
        return self._value(f"SELECT max(number) FROM batches WHERE kind IN ({marks})", *kinds)

    def questions(self, batch: int) -> dict[int, int | None]:
        """A batch's items in order, each with the suggested class."""
        return dict(self._rows("SELECT item, suggestion FROM questions WHERE batch = ? ORDER BY position", batch))

    def times_asked(self) -> dict[int, int]:
        """In how many batches each item has been, if in any."""
        return dict(self._rows("SELECT item, count(*) FROM questions GROUP BY item"))

    def add_batch(self, kind: str, suggestions: Mapping[int, int | None]) -> int:
        """Store a batch of one part, and return its number."""
        with self.transaction():
            [(number,)] = self._write("INSERT INTO batches (kind, parts) VALUES (?, 1) RETURNING number", kind)
            rows = [(number, position, item, suggestions[item]) for position, item in enumerate(suggestions)]
            self._write_many("INSERT INTO questions (batch, position, item, suggestion) VALUES (?, ?, ?, ?)", rows)
        return number

    def set_parts(self, batch: int, parts: int) -> None:
        self._write("UPDATE batches SET parts = ? WHERE number = ?", parts, batch)

    # written

    def written_checksum(self, path: str) -> str | None:
        """That of what cpal last wrote to a path below the project's folder."""
        return self._value("SELECT sha256 FROM written WHERE path = ?", path)

    def set_written(self, path: str, sha256: str) -> None:
        self._write("INSERT OR REPLACE INTO written VALUES (?, ?)", path, sha256)

    # outputs

    def is_output(self, sha256: str) -> bool:
        return bool(self._value("SELECT 1 FROM outputs WHERE sha256 = ?", sha256))

    def add_output(self, sha256: str) -> None:
        self._write("INSERT OR IGNORE INTO outputs VALUES (?)", sha256)

    # audits and frozen

    def last_audit(self) -> tuple[int, int, str] | None:
        """Its attempt, its batch, and the state's fingerprint when it was drawn."""
        rows = self._rows("SELECT attempt, batch, state FROM audits ORDER BY attempt DESC LIMIT 1")
        return rows[0] if rows else None

    def frozen(self, attempt: int) -> dict[int, list[int]]:
        """The likeliest classes of each item by an audit's model, the surest item first."""
        rows = self._rows("SELECT item, classes FROM frozen WHERE attempt = ? ORDER BY position", attempt)
        return {item: json.loads(classes) for item, classes in rows}

    def add_audit(self, attempt: int, batch: int, fingerprint: str, frozen: Mapping[int, list[int]]) -> None:
        rows = [(attempt, position, item, json.dumps(frozen[item])) for position, item in enumerate(frozen)]
        with self.transaction():
            self._write("INSERT INTO audits (attempt, batch, state) VALUES (?, ?, ?)", attempt, batch, fingerprint)
            self._write_many("INSERT INTO frozen (attempt, position, item, classes) VALUES (?, ?, ?, ?)", rows)

    def first_average_error(self, attempt: int, level: float) -> float:
        """An audit's level for the bound on average, which becomes this one if it has none."""
        query = "UPDATE audits SET average_error = coalesce(average_error, ?) WHERE attempt = ? RETURNING average_error"
        [(first,)] = self._write(query, level, attempt)
        return first

    # predictions

    def predictions(self) -> dict[int, int]:
        return dict(self._rows("SELECT item, class FROM predictions"))

    def replace_predictions(self, predictions: Mapping[int, int]) -> None:
        with self.transaction():
            self._write("DELETE FROM predictions")
            self._write_many("INSERT INTO predictions VALUES (?, ?)", predictions.items())

    # Running statements

    def _rows(self, query: str, *values: Any) -> list[Any]:
        return self._db.execute(query, values).fetchall()

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [value for (value,) in self._rows(query, *values)]

    def _value(self, query: str, *values: Any) -> Any:
        """That of the first row, or None if there is no row."""
        column = self._column(query, *values)
        return column[0] if column else None

    def _write(self, query: str, *values: Any) -> list[Any]:
        with self.transaction():
            return self._rows(query, *values)

    def _write_many(self, query: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            self._db.executemany(query, rows)

    def _run_script(self, script: str) -> None:
        """Statement by statement, since `executescript` would commit the open transaction."""
        for statement in script.split(";\n"):
            self._write(statement)
