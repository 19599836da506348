"""The notifier's memory. Its place in `events`, what it follows and what it owes change in one transaction."""

import sqlite3
from pathlib import Path
from typing import NamedTuple

import msgspec

from sliceq.log.storage.unknown import TooNew
from sliceq.model.errors import SliceqError
from sliceq.model.times import Millis
from sliceq_notifier.notices import Followed, Notice, Run

_VERSION = 2
_TABLES = f"""
CREATE TABLE IF NOT EXISTS places (partition INTEGER PRIMARY KEY, offset INTEGER, checksum INTEGER, time INTEGER);
CREATE TABLE IF NOT EXISTS followed (key TEXT PRIMARY KEY, json BLOB, array TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT, due INTEGER, time INTEGER, json BLOB
);
CREATE INDEX IF NOT EXISTS outbox_by_target ON outbox (target, number);
CREATE TABLE IF NOT EXISTS runs (uid TEXT PRIMARY KEY, due INTEGER, json BLOB) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS runs_by_due ON runs (due);
CREATE TABLE IF NOT EXISTS told (partition INTEGER PRIMARY KEY, until INTEGER);
PRAGMA user_version = {_VERSION};
"""


class Place(NamedTuple):
    """The last record that was read from a partition."""

    offset: int
    checksum: int
    time: Millis
    """Of the last change of state."""


class Owed(NamedTuple):
    number: int
    notice: Notice


class Backlog(NamedTuple):
    notices: int
    oldest: Millis | None


class Store:
    """Nothing lasts until `commit`. Callers share it, so none may await between a change and that."""

    def __init__(self, file: Path) -> None:
        try:
            self._db = sqlite3.connect(file, timeout=0)
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;")
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
                raise TooNew(str(file), f"has version {version}")
            self._db.executescript(_TABLES)
        except sqlite3.Error as error:
            is_taken = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            cause = "another notifier has it, and one is enough" if is_taken else error
            raise SliceqError(f"Cannot use {file}: {cause}.") from None

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def places(self) -> dict[int, Place]:
        return {row[0]: Place(*row[1:]) for row in self._db.execute("SELECT * FROM places")}

    def move(self, partition: int, place: Place) -> None:
        self._db.execute("REPLACE INTO places VALUES (?, ?, ?, ?)", (partition, *place))

    def start_afresh(self) -> None:
        """For another log, such as a restored one. What is owed stays owed, and how far people were told is kept."""
        self._db.execute(
            "REPLACE INTO told SELECT partition, max(time, ifnull(until, 0)) "
            "FROM places LEFT JOIN told USING (partition)"
        )
        self._db.execute("DELETE FROM places")
        self._db.execute("DELETE FROM followed")
        self._db.execute("DELETE FROM runs")

    def told_until(self) -> dict[int, Millis]:
        return dict(self._db.execute("SELECT * FROM told"))

    def followed(self, key: str) -> Followed | None:
        row = self._db.execute("SELECT json FROM followed WHERE key = ?", (key,)).fetchone()
        return msgspec.json.decode(row[0], type=Followed) if row else None

    def array_of(self, uid: str) -> str | None:
        row = self._db.execute("SELECT array FROM followed WHERE key = ?", (uid,)).fetchone()
        return row[0] if row else None

    def follow(self, key: str, followed: Followed) -> None:
        self._db.execute("REPLACE INTO followed VALUES (?, ?, NULL)", (key, msgspec.json.encode(followed)))

    def follow_task(self, uid: str, array: str) -> None:
        self._db.execute("REPLACE INTO followed VALUES (?, NULL, ?)", (uid, array))

    def forget(self, key: str) -> None:
        self._db.execute("DELETE FROM followed WHERE key = ?", (key,))

    def run(self, uid: str) -> Run | None:
        row = self._db.execute("SELECT json FROM runs WHERE uid = ?", (uid,)).fetchone()
        return msgspec.json.decode(row[0], type=Run) if row else None

    def run_due(self, now: Millis) -> Run | None:
        row = self._db.execute("SELECT json FROM runs WHERE due <= ? ORDER BY due LIMIT 1", (now,)).fetchone()
        return msgspec.json.decode(row[0], type=Run) if row else None

    def keep_run(self, run: Run) -> None:
        self._db.execute("REPLACE INTO runs VALUES (?, ?, ?)", (run.uid, run.due, msgspec.json.encode(run)))

    def forget_run(self, uid: str) -> None:
        self._db.execute("DELETE FROM runs WHERE uid = ?", (uid,))

    def owe(self, target: str, notice: Notice) -> None:
        self._db.execute(
            "INSERT INTO outbox VALUES (NULL, ?, 0, ?, ?)", (target, notice.time, msgspec.json.encode(notice))
        )

    def next_owed(self, target: str, now: Millis) -> Owed | None:
        query = "SELECT number, json FROM outbox WHERE target = ? AND due <= ? ORDER BY number LIMIT 1"
        row = self._db.execute(query, (target, now)).fetchone()
        return Owed(row[0], msgspec.json.decode(row[1], type=Notice)) if row else None

    def postpone(self, owed: Owed, until: Millis) -> None:
        self._db.execute("UPDATE outbox SET due = ? WHERE number = ?", (until, owed.number))

    def settle(self, owed: Owed) -> None:
        self._db.execute("DELETE FROM outbox WHERE number = ?", (owed.number,))

    def drop_older(self, time: Millis) -> list[str]:
        """Gives the target of each notice that it dropped."""
        targets = [row[0] for row in self._db.execute("SELECT target FROM outbox WHERE time < ?", (time,))]
        self._db.execute("DELETE FROM outbox WHERE time < ?", (time,))
        return targets

    def backlog(self, target: str) -> Backlog:
        return Backlog(
            *self._db.execute("SELECT count(*), min(time) FROM outbox WHERE target = ?", (target,)).fetchone()
        )
