"""Notice damage to an SQLite file, which has no checksums of its own.

The table `checksums` holds, for each other table, the sum of its rows' CRC-32s. Triggers on the connection keep
the sums in the transaction that changes the rows, so a write costs only what it writes.
"""

import re
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SCHEMA = "sqlite_master"
SCHEMA_COLUMNS = ["type", "name", "tbl_name", "sql"]
"""The schema's checksum leaves out the page numbers, which VACUUM changes."""


class DamagedTable(sqlite3.DatabaseError):
    def __init__(self, table: str) -> None:
        super().__init__(f"the table {table} is damaged")
        self.table = table


class DamagedPageList(sqlite3.DatabaseError):
    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


def row_checksum(*values: Any) -> int:
    """The CRC-32 of a row. Its values are part of the stored format.

    >>> row_checksum(1, "é", None, 0.05), row_checksum(1, b"blob")
    (2016840517, 1814166148)
    """
    if isinstance(values[-1], bytes):  # ascii() of a blob would be slow
        return zlib.crc32(values[-1], zlib.crc32(ascii(values[:-1]).encode()))
    return zlib.crc32(ascii(values).encode())


class CheckedConnection(sqlite3.Connection):
    """After `guard`, each table is verified just before the first statement that names it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.unverified: set[str] = set()
        self.verified: set[str] = set()
        self.trusts_unused_pages = False
        self.create_function("row_checksum", -1, row_checksum, deterministic=True)

    def execute(self, query: str, values: Any = ()) -> sqlite3.Cursor:
        self.verify(*re.findall(r"\w+", query))
        return super().execute(query, values)

    def executemany(self, query: str, rows: Any) -> sqlite3.Cursor:
        self.verify(*re.findall(r"\w+", query))
        return super().executemany(query, rows)

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """One transaction, or part of the one that is open. A writer takes the lock before it reads anything."""
        if self.in_transaction:
            yield
            return
        with self:
            super().execute("BEGIN IMMEDIATE" if write else "BEGIN")
            unused = self._unused_pages()
            try:
                yield
            finally:
                if not self.trusts_unused_pages and self._unused_pages() < unused:
                    self._require_nothing_overwritten()

    def add_checksums(self) -> None:
        """Make the table of checksums, trusting the rows as they are."""
        tables = self._tables()
        super().execute("CREATE TABLE checksums (name TEXT NOT NULL, total INTEGER NOT NULL)")
        for table in [*tables, SCHEMA]:
            super().execute("INSERT INTO checksums VALUES (?, ?)", (table, self._total(table)))

    def guard(self) -> None:
        """Verify the schema, and add the triggers that keep the sums up to date."""
        self._require_sound(SCHEMA)
        # Without recursive triggers, the row that REPLACE deletes would go uncounted.
        self.executescript("PRAGMA recursive_triggers = ON; PRAGMA temp_store = MEMORY")
        for table in self._tables():
            new = f"+ {self._checksum_of(table, 'NEW')}"
            old = f"- {self._checksum_of(table, 'OLD')}"
            for event, change in {"INSERT": new, "DELETE": old, "UPDATE": f"{new} {old}"}.items():
                super().execute(
                    f"CREATE TEMP TRIGGER {table}_{event} AFTER {event} ON main.{table} "
                    f"BEGIN UPDATE checksums SET total = total {change} WHERE name = '{table}'; END"
                )
            self.unverified.add(table)

    def verify(self, *names: str) -> None:
        """Check each named table once, and raise `DamagedTable` if one is damaged. Other words are ignored."""
        for table in sorted(self.unverified.intersection(names)):
            self._require_sound(table)
            self.unverified.remove(table)
            self.verified.add(table)

    def forget_verified(self) -> None:
        """Have every table checked again before its next use."""
        self.unverified |= self.verified

    def stored_total(self, table: str) -> int:
        """A table's checksum as it is stored, which changes with its rows."""
        rows = super().execute("SELECT total FROM checksums WHERE name = ?", (table,)).fetchall()
        if len(rows) != 1:
            raise DamagedTable(table)
        return rows[0][0]

    def row_numbers(self, table: str) -> list[int]:
        """Without verifying the table, which would read all of it."""
        return [number for (number,) in super().execute(f"SELECT rowid FROM {table}")]

    def empty_damaged(self, table: str) -> None:
        """Empty a damaged table that has no indexes, by pointing it at a fresh page.

        DELETE would follow its damaged links, and might free another table's pages.
        """
        with self.transaction():
            for statement in [
                "CREATE TABLE spare (nothing_yet)",
                "PRAGMA writable_schema = ON",
                f"UPDATE {SCHEMA} SET rootpage = (SELECT rootpage FROM {SCHEMA} WHERE name = 'spare') "
                f"WHERE name = '{table}'",
                f"DELETE FROM {SCHEMA} WHERE name = 'spare'",
                "PRAGMA writable_schema = RESET",
                f"DELETE FROM checksums WHERE name = '{table}'",
                f"INSERT INTO checksums VALUES ('{table}', 0)",
            ]:
                super().execute(statement)

    def mend_unused_pages(self) -> None:
        """Once all tables are sound, a fault can only lie in the list of unused pages, which VACUUM makes anew."""
        if super().execute("PRAGMA quick_check").fetchall() != [("ok",)]:
            super().execute("VACUUM")
        self.trusts_unused_pages = True

    def _unused_pages(self) -> int:
        [(count,)] = super().execute("PRAGMA freelist_count")
        return int(count)

    def _require_nothing_overwritten(self) -> None:
        """A damaged list of unused pages hands out pages that are in use. Until the commit, that can be undone."""
        try:
            for table in sorted(self.verified):
                self._require_sound(table)
        except DamagedTable:
            raise DamagedPageList("its list of unused pages is damaged") from None

    def _require_sound(self, table: str) -> None:
        """Raise `DamagedTable` unless the rows match their sum, and SQLite finds their links and indexes whole."""
        with self.transaction(write=False):
            try:
                # For the schema SQLite would check the unused pages, so the table of sums is checked in its place.
                checked = "checksums" if table == SCHEMA else table
                is_sound = super().execute(f"PRAGMA integrity_check({checked})").fetchall() == [("ok",)]
                stored = super().execute("SELECT total FROM checksums WHERE name = ?", (table,)).fetchall()
                is_sound = is_sound and stored == [(self._total(table),)]
            except sqlite3.DatabaseError as error:
                if not is_damage(error):
                    raise
                is_sound = False
            if not is_sound:
                raise DamagedTable(table)

    def _total(self, table: str) -> int:
        [(total,)] = super().execute(f"SELECT coalesce(sum({self._checksum_of(table, table)}), 0) FROM {table}")
        return int(total)

    def _checksum_of(self, table: str, row: str) -> str:
        """An SQL expression for the checksum of a row, which is named by its table, or is NEW or OLD."""
        found = super().execute("SELECT name FROM pragma_table_info(?)", (table,))
        columns = SCHEMA_COLUMNS if table == SCHEMA else [name for (name,) in found]
        arguments = ", ".join(f"{row}.{column}" for column in columns)
        return f"row_checksum({arguments})"

    def _tables(self) -> list[str]:
        found = super().execute(f"SELECT name FROM {SCHEMA} WHERE type = 'table' AND name != 'checksums'")
        return [name for (name,) in found]


def error_code(error: Exception) -> int:
    """SQLite's primary result code, which is the low byte of the extended one; 0 if there is none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_damage(error: Exception) -> bool:
    """Damage takes many forms, so this is any error that neither the disk nor another command explains."""
    return error_code(error) not in (
        sqlite3.SQLITE_BUSY,
        sqlite3.SQLITE_CANTOPEN,
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_IOERR,
        sqlite3.SQLITE_PERM,
        sqlite3.SQLITE_READONLY,
    )
