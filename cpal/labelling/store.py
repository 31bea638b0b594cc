"""A project's tables, and all the SQL that names them. It takes and returns plain data, and decides nothing.

A new project is made as one of format 1 and then upgraded, so that new and old ones have the same tables.
"""

import json
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
-- The files that a first check found in the folder, and that no earlier delivery held, as `DELIVERED`.
CREATE TABLE deliveries (number INTEGER PRIMARY KEY, files BLOB NOT NULL);
-- A running check or an audit, with what its model said of every item that it draws from, as `FROZEN`.
CREATE TABLE checks (
    number INTEGER PRIMARY KEY, delivery INTEGER NOT NULL REFERENCES deliveries, kind TEXT NOT NULL,
    batch INTEGER NOT NULL REFERENCES batches, newest_class INTEGER NOT NULL, average_error REAL, frozen BLOB NOT NULL);
-- In the order of the draws. The verdict, which is wrong and found, is NULL until the answer is settled.
-- It is disputed while the item's answer has since been changed to another than the model's.
CREATE TABLE draws (
    id INTEGER PRIMARY KEY, of_check INTEGER NOT NULL REFERENCES checks, item INTEGER NOT NULL REFERENCES items,
    hits INTEGER NOT NULL, loss REAL NOT NULL, rate REAL NOT NULL, wrong INTEGER, found INTEGER,
    disputed INTEGER NOT NULL);
-- An item that a check could no longer draw after so many draws.
CREATE TABLE dropped (
    of_check INTEGER NOT NULL REFERENCES checks, item INTEGER NOT NULL REFERENCES items, draws INTEGER NOT NULL,
    PRIMARY KEY (of_check, item));
-- A moment at which an audit was finished or a running check's bound held, and the files that it was then a share of.
CREATE TABLE certificates (
    of_check INTEGER NOT NULL REFERENCES checks, draws INTEGER NOT NULL, model_files INTEGER NOT NULL,
    all_files INTEGER NOT NULL);
-- What a model of so many labels guessed when a question was put, and the first answer to it; 0 is "can't tell".
CREATE TABLE guesses (
    id INTEGER PRIMARY KEY, batch INTEGER NOT NULL REFERENCES batches, item INTEGER NOT NULL REFERENCES items,
    role TEXT NOT NULL, class INTEGER NOT NULL, confidence REAL NOT NULL, sureness REAL NOT NULL,
    labels INTEGER NOT NULL, vote INTEGER);
-- The options of an export that holds model labels, as JSON.
CREATE TABLE export_levels (sha256 TEXT PRIMARY KEY, options TEXT NOT NULL);
-- When a former name was given up, in milliseconds.
ALTER TABLE classes ADD COLUMN until INTEGER;
-- An answer that was given as data, or in format 1, has no origin.
ALTER TABLE answers ADD COLUMN origin TEXT;
-- What each origin last said of an item, whether or not that was news.
CREATE TABLE said (
    origin TEXT NOT NULL, person TEXT NOT NULL, item INTEGER NOT NULL REFERENCES items,
    class INTEGER REFERENCES classes, wording TEXT NOT NULL, version TEXT NOT NULL, PRIMARY KEY (origin, person, item));
-- Each file of labels that was added, with its time in nanoseconds.
CREATE TABLE label_files (sha256 TEXT NOT NULL, modified INTEGER NOT NULL, PRIMARY KEY (sha256, modified));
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
-- Such a row was undone, and counts for nothing.
ALTER TABLE answers ADD COLUMN withdrawn INTEGER NOT NULL DEFAULT 0;
-- The part of a split batch that the question was dealt to, from 0.
ALTER TABLE questions ADD COLUMN part INTEGER;
-- The items that a gallery has shown with the model's label.
CREATE TABLE shown (item INTEGER PRIMARY KEY REFERENCES items);
-- The class that a person last gave an item in a gallery.
CREATE TABLE reviewed (item INTEGER PRIMARY KEY REFERENCES items, class INTEGER REFERENCES classes);
-- Each act on a page that has been applied, with the ids of the answers that it added.
CREATE TABLE acts (name TEXT PRIMARY KEY, first_answer INTEGER NOT NULL, last_answer INTEGER NOT NULL);
"""
DROPPED_IN_FORMAT_2 = """
DROP TABLE frozen;
DROP TABLE audits;
DROP TABLE predictions;
DELETE FROM settings WHERE name = 'outlook';
"""
DELIVERED = np.dtype([("item", "<i4"), ("files", "<i4")])
FROZEN = np.dtype([("item", "<i4"), ("files", "<i4"), ("label", "<i4"), ("sureness", "<f4")])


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
    source: str
    origin: str | None


class SaidRow(NamedTuple):
    origin: str
    person: str
    item: int
    label: int | None
    wording: str
    version: str


class CheckRow(NamedTuple):
    delivery: int
    kind: str
    batch: int
    newest_class: int
    frozen: NDArray[np.void]


class DrawRow(NamedTuple):
    item: int
    hits: int = 1
    loss: float = 0.0
    rate: float = 0.0
    wrong: bool | None = None
    found: bool | None = None
    disputed: bool = False


class CertificateRow(NamedTuple):
    draws: int
    model_files: int
    all_files: int


class GuessRow(NamedTuple):
    batch: int
    item: int
    role: str
    label: int
    confidence: float
    sureness: float
    labels: int
    vote: int | None = None


class Store:
    """An open SQLite file. Every change is one transaction, which is on the disk before it is acknowledged.

    Any thread may use it, but only one at a time.
    """

    def __init__(self, connection: CheckedConnection) -> None:
        self._db = connection
        self._rollbacks = 0
        self._writes: Counter[str] = Counter()
        """How many writing statements have named each word, and so each table."""
        self._copied_from: tuple[Store, tuple[int, ...]] | None = None

    # Opening and formats

    @staticmethod
    def connect(path: Path) -> Store:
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

    def upgrade(self, settings_if_new: Mapping[str, Any], convert: Callable[[Store], None]) -> None:
        """Make the tables, or add those of format 2. The next `cpal init` reads the images again: see `migration`.

        `convert` fills the new tables from those that are then dropped.
        """
        with self.transaction():
            found = self.format()  # another command may have come first
            if not found:
                self._run_script(TABLES_OF_FORMAT_1)
                self.set(**settings_if_new)
            if found < FORMAT:
                self._run_script(ADDED_IN_FORMAT_2)
                convert(self)
                self._run_script(DROPPED_IN_FORMAT_2)
                self._db.add_checksums()
                self._write(f"PRAGMA user_version = {FORMAT}")

    def upgraded_copy(self, convert: Callable[[Store], None]) -> Store:
        """A copy in memory, in today's format. It refuses changes, which would be lost, and closes this store too."""
        copy = Store(CheckedConnection(":memory:", isolation_level=None, check_same_thread=False))
        copy.configure()
        with self.transaction(write=False):
            copy._copied_from = (self, self.revision())
            self._db.backup(copy._db)
        copy.upgrade({}, convert)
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

    def revision(self, *tables: str) -> tuple[int, ...]:
        """Differs after a change to these tables, by default to any: another connection's too, or an undone one."""
        own = [self._writes[table] for table in tables] or [self._db.total_changes]
        return self._value("PRAGMA data_version"), self._rollbacks, *own

    def checksums(self, *tables: str) -> tuple[int, ...]:
        """They change with those tables' rows, are alike on every connection, and are read without the rows."""
        return tuple(map(self._db.stored_total, tables))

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

    def file_content(self, path: str) -> tuple[str, bool]:
        """A readable file's checksum, and whether it is deep."""
        [(sha256, is_deep)] = self._rows("SELECT sha256, deep FROM files JOIN items ON id = item WHERE path = ?", path)
        return sha256, bool(is_deep)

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

    def is_embedded(self) -> bool:
        """Whether there are readable files, and all have features. It reads no vector, and so verifies none."""
        embedded = set(self._db.row_numbers("features"))
        items = self.items_by_path().values()
        return bool(items) and embedded.issuperset(items)

    def vector_bytes(self) -> int:
        """The length of a vector; 0 if there is none."""
        return self._value("SELECT length(vector) FROM features LIMIT 1") or 0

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

    # classes

    def classes(self) -> list[tuple[int, str, int]]:
        """(id, name, id of today's class) of each class and each former name, the oldest first."""
        return self._rows("SELECT id, name, coalesce(now, id) FROM classes ORDER BY id")

    def add_classes(self, names: Iterable[str]) -> None:
        self._write_many("INSERT INTO classes (name) VALUES (?)", [(name,) for name in names])

    def former_names(self) -> list[tuple[str, int, int]]:
        """(name, id of today's class, when it was given up or else 0) of each, the earliest first."""
        return self._rows("SELECT name, now, coalesce(until, 0) FROM classes WHERE now != id ORDER BY until, id")

    def add_former_name(self, class_id: int, name: str, until: int) -> None:
        self._write("INSERT INTO classes (name, now, until) VALUES (?, ?, ?)", name, class_id, until)

    def set_class_name(self, class_id: int, name: str) -> None:
        self._write("UPDATE classes SET name = ? WHERE id = ?", name, class_id)

    def merge_class(self, source: int, target: int, until: int) -> None:
        """Point a class, and all that points at it, at another."""
        with self.transaction():
            self._write("UPDATE classes SET until = ? WHERE id = ?", until, source)
            self._write("UPDATE classes SET now = ? WHERE coalesce(now, id) = ?", target, source)

    # answers

    def answers(self) -> list[AnswerRow]:
        """Every answer ever given and not undone, the oldest first."""
        query = "SELECT id, item, class, person, final, source, origin FROM answers WHERE NOT withdrawn ORDER BY id"
        return list(map(AnswerRow._make, self._rows(query)))

    def add_answers(self, answers: Iterable[tuple[int, int | None, str, str | None]], final: bool, source: str) -> None:
        """Each answer is (item, class, person, origin)."""
        query = "INSERT INTO answers (item, class, person, origin, final, source) VALUES (?, ?, ?, ?, ?, ?)"
        self._write_many(query, [(*answer, final, source) for answer in answers])

    def last_answer(self) -> int:
        return self._value("SELECT coalesce(max(id), 0) FROM answers")

    def move_answer(self, answer: int, item: int) -> None:
        self._write("UPDATE answers SET item = ? WHERE id = ?", item, answer)

    # acts, shown and reviewed

    def has_act(self, name: str) -> bool:
        return bool(self._value("SELECT 1 FROM acts WHERE name = ?", name))

    def add_act(self, name: str, first_answer: int, last_answer: int) -> None:
        self._write("INSERT INTO acts VALUES (?, ?, ?)", name, first_answer, last_answer)

    def withdraw_answers_of(self, act: str) -> None:
        for span in self._rows("SELECT first_answer, last_answer FROM acts WHERE name = ?", act):
            self._write("UPDATE answers SET withdrawn = 1 WHERE id BETWEEN ? AND ?", *span)

    def shown_items(self) -> list[int]:
        """Those that a batch or a gallery has shown with the model's label."""
        return self._column("SELECT item FROM questions WHERE suggestion IS NOT NULL UNION SELECT item FROM shown")

    def add_shown(self, items: Iterable[int]) -> None:
        self._write_many("INSERT OR IGNORE INTO shown VALUES (?)", [(item,) for item in items])

    def reviewed(self) -> list[tuple[int, int | None]]:
        return self._rows("SELECT item, class FROM reviewed")

    def add_reviewed(self, labels: Iterable[tuple[int, int | None]]) -> None:
        """Each is (item, class)."""
        self._write_many("INSERT OR REPLACE INTO reviewed VALUES (?, ?)", labels)

    def drop_reviewed(self, items: Iterable[int]) -> None:
        self._write_many("DELETE FROM reviewed WHERE item = ?", [(item,) for item in items])

    # said

    def said(self) -> list[SaidRow]:
        return [SaidRow(*row) for row in self._rows("SELECT origin, person, item, class, wording, version FROM said")]

    def add_said(self, rows: Iterable[SaidRow]) -> None:
        """Each replaces its origin's earlier row, unless that is of a later version."""
        self._write_many(
            "INSERT INTO said VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (origin, person, item) DO UPDATE "
            "SET class = excluded.class, wording = excluded.wording, version = excluded.version "
            "WHERE excluded.version >= version",
            rows,
        )

    def forget_said(self, speakers: Iterable[tuple[str, str]]) -> None:
        """Each speaker is (origin, person)."""
        self._write_many("DELETE FROM said WHERE origin = ? AND person = ?", speakers)

    # label_files

    def times_of_label_file(self, sha256: str) -> list[int]:
        return self._column("SELECT modified FROM label_files WHERE sha256 = ?", sha256)

    def add_label_file(self, sha256: str, modified: int) -> None:
        self._write("INSERT OR IGNORE INTO label_files VALUES (?, ?)", sha256, modified)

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

    def deal(self, batch: int) -> dict[int, int]:
        """The part of each item of a batch that has one."""
        return dict(self._rows("SELECT item, part FROM questions WHERE batch = ? AND part IS NOT NULL", batch))

    def set_deal(self, batch: int, parts: int, deal: Mapping[int, int]) -> None:
        with self.transaction():
            rows = [(deal.get(item), batch, position) for position, item in enumerate(self.questions(batch))]
            self._write_many("UPDATE questions SET part = ? WHERE batch = ? AND position = ?", rows)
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

    # export_levels

    def export_level(self, sha256: str) -> dict[str, Any] | None:
        text = self._value("SELECT options FROM export_levels WHERE sha256 = ?", sha256)
        return None if text is None else json.loads(text)

    def has_exported_model_labels(self) -> bool:
        return bool(self._value("SELECT 1 FROM export_levels LIMIT 1"))

    def set_export_level(self, sha256: str, options: Mapping[str, Any]) -> None:
        self._write("INSERT OR REPLACE INTO export_levels VALUES (?, ?)", sha256, json.dumps(options))

    # deliveries and checks

    def deliveries(self) -> list[NDArray[np.void]]:
        """They are numbered from 1."""
        return [
            np.frombuffer(files, DELIVERED) for files in self._column("SELECT files FROM deliveries ORDER BY number")
        ]

    def add_delivery(self, files: NDArray[np.int64]) -> int:
        """`files` has each item's count at its number."""
        items = np.flatnonzero(files)
        delivered = np.rec.fromarrays([items, files[items]], dtype=DELIVERED)
        [(number,)] = self._write("INSERT INTO deliveries (files) VALUES (?) RETURNING number", delivered.tobytes())
        return number

    def checks(self) -> dict[int, CheckRow]:
        """By number, the oldest first."""
        rows = self._rows("SELECT number, delivery, kind, batch, newest_class, frozen FROM checks ORDER BY number")
        return {number: CheckRow._make([*fields, np.frombuffer(frozen, FROZEN)]) for number, *fields, frozen in rows}

    def add_check(self, check: CheckRow) -> int:
        query = (
            "INSERT INTO checks (delivery, kind, batch, newest_class, frozen) VALUES (?, ?, ?, ?, ?) RETURNING number"
        )
        [(number,)] = self._write(query, *check[:-1], check.frozen.tobytes())
        return number

    def first_average_error(self, check: int, level: float) -> float:
        """An audit's level for the bound on average, which becomes this one if it has none."""
        query = "UPDATE checks SET average_error = coalesce(average_error, ?) WHERE number = ? RETURNING average_error"
        [(first,)] = self._write(query, level, check)
        return first

    # draws, dropped and certificates

    def draws(self, check: int) -> list[DrawRow]:
        query = "SELECT item, hits, loss, rate, wrong, found, disputed FROM draws WHERE of_check = ? ORDER BY id"
        return [DrawRow(*row) for row in self._rows(query, check)]

    def add_draws(self, check: int, draws: Iterable[DrawRow]) -> None:
        columns = "of_check, item, hits, loss, rate, wrong, found, disputed"
        query = f"INSERT INTO draws ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self._write_many(query, [(check, *draw) for draw in draws])

    def set_verdicts(self, check: int, verdicts: Mapping[int, tuple[bool, bool, bool]]) -> None:
        """(wrong, found, disputed) by item."""
        with self.transaction():
            ids = dict(self._rows("SELECT item, id FROM draws WHERE of_check = ?", check))
            rows = [(*verdict, ids[item]) for item, verdict in verdicts.items()]
            self._write_many("UPDATE draws SET wrong = ?, found = ?, disputed = ? WHERE id = ?", rows)

    def dropped(self, check: int) -> dict[int, int]:
        """After how many draws each item was dropped."""
        return dict(self._rows("SELECT item, draws FROM dropped WHERE of_check = ?", check))

    def drop(self, check: int, items: Iterable[int], draws: int) -> None:
        self._write_many("INSERT INTO dropped VALUES (?, ?, ?)", [(check, item, draws) for item in items])

    def certificates(self, check: int) -> list[CertificateRow]:
        query = "SELECT draws, model_files, all_files FROM certificates WHERE of_check = ? ORDER BY rowid"
        return [CertificateRow(*row) for row in self._rows(query, check)]

    def add_certificate(self, check: int, certificate: CertificateRow) -> None:
        self._write("INSERT INTO certificates VALUES (?, ?, ?, ?)", check, *certificate)

    # guesses

    def guesses(self, batch: int | None = None) -> dict[int, GuessRow]:
        """Those of one batch or of all, by id, the oldest first."""
        columns = "id, batch, item, role, class, confidence, sureness, labels, vote"
        rows = self._rows(f"SELECT {columns} FROM guesses WHERE batch = coalesce(?, batch) ORDER BY id", batch)
        return {number: GuessRow(*fields) for number, *fields in rows}

    def add_guesses(self, guesses: Iterable[GuessRow]) -> None:
        columns = "batch, item, role, class, confidence, sureness, labels, vote"
        self._write_many(f"INSERT INTO guesses ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", guesses)

    def open_guesses(self) -> dict[int, tuple[int, str]]:
        """The item and the role of each that has no vote, by id."""
        rows = self._rows("SELECT id, item, role FROM guesses WHERE vote IS NULL")
        return {number: (item, role) for number, item, role in rows}

    def move_open_guesses(self, source: int, target: int, items: Iterable[int]) -> None:
        """From one batch to another."""
        query = "UPDATE guesses SET batch = ? WHERE batch = ? AND item = ? AND vote IS NULL"
        self._write_many(query, [(target, source, item) for item in items])

    def reopen_settling(self, guess: int) -> None:
        """Does nothing to a guess of another role."""
        self._write("UPDATE guesses SET vote = NULL WHERE id = ? AND role = 'settle'", guess)

    def set_votes(self, votes: Iterable[tuple[int, str, int]]) -> None:
        """Each is (vote, role, id of the guess)."""
        self._write_many("UPDATE guesses SET vote = ?, role = ? WHERE id = ?", votes)

    # audits and frozen, of format 1

    def old_audits(self) -> list[tuple[int, int, str, float | None]]:
        """Each one's attempt, its batch, the state's fingerprint when it was drawn, and its level on average."""
        return self._rows("SELECT attempt, batch, state, average_error FROM audits ORDER BY attempt")

    def old_frozen(self, attempt: int) -> dict[int, list[int]]:
        """The likeliest classes of each item by an audit's model, the surest item first."""
        rows = self._rows("SELECT item, classes FROM frozen WHERE attempt = ? ORDER BY position", attempt)
        return {item: json.loads(classes) for item, classes in rows}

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
        self._writes.update(re.findall(r"\w+", query))
        with self.transaction():
            return self._rows(query, *values)

    def _write_many(self, query: str, rows: Iterable[Sequence[Any]]) -> None:
        self._writes.update(re.findall(r"\w+", query))
        with self.transaction():
            self._db.executemany(query, rows)

    def _run_script(self, script: str) -> None:
        """Statement by statement, since `executescript` would commit the open transaction."""
        for statement in script.split(";\n"):
            self._write(statement)
