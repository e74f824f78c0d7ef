"""The SQLite database behind an index. Its methods block, and any thread or process may call them."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from weakref import finalize

import numpy as np

from kernel_app.errors import StoreError
from kernel_app.search.embedder import Vectors
from kernel_app.search.words import TOKENIZER, indexed, query_words

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS sources (name TEXT PRIMARY KEY, version TEXT, problem TEXT) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS passages"
    " (id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT, digest BLOB, text TEXT, title TEXT, place TEXT)",
    "CREATE INDEX IF NOT EXISTS by_source ON passages (source)",
    "CREATE INDEX IF NOT EXISTS by_digest ON passages (digest)",
    "CREATE TABLE IF NOT EXISTS vectors (digest BLOB, model TEXT, vector BLOB, PRIMARY KEY (digest, model))",
    f'CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (title, text, keywords, tokenize="{TOKENIZER}")',
)
_WEIGHTS = "1.0, 1.0, 0.5"
"""Of a word in the title, the text and the keywords."""
_MATCHES = 15_000
"""Scoring takes time for each passage that has a word. The rarest words are used, until they have this many."""
_BUSY_SECONDS = 60
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@dataclass(frozen=True, slots=True)
class Passage:
    """What a search finds. The `title` is searched with the `text`, and `keywords` count for half."""

    text: str
    title: str = ""
    place: str = ""
    """Where it is in its source, such as `page 3`. This is not searched."""
    keywords: str = ""
    """These are searched by words alone, and are not given back."""


@dataclass(frozen=True, slots=True)
class Source:
    """One version of a document: its passages, or the `problem` that kept it from being read."""

    passages: Sequence[Passage] = ()
    version: str = ""
    problem: str = ""


def digest_of(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def whole(title: str, text: str) -> str:
    """What is embedded of a passage."""
    return f"{title}\n{text}" if title else text


class Tables:
    def __init__(self, file: Path | None) -> None:
        self._file, self._lock = file, threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._writes = 0

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def revision(self) -> tuple[int, int]:
        """Changes with each write, by any process."""
        with self._transaction() as db:
            return db.execute("PRAGMA data_version").fetchone()[0], self._writes

    def sources(self) -> dict[str, Source]:
        with self._transaction() as db:
            return {name: Source((), *rest) for name, *rest in db.execute("SELECT * FROM sources")}

    def update(self, sources: Mapping[str, Source | None]) -> None:
        with self._transaction(write=True) as db:
            dropped = [digest for name in sources for digest in _remove(db, name)]
            for name, source in sources.items():
                if source:
                    _add(db, name, source)
            unused = "DELETE FROM vectors WHERE digest = :it AND NOT EXISTS (SELECT 1 FROM passages WHERE digest = :it)"
            db.executemany(unused, ({"it": digest} for digest in dropped))

    def matching(self, query: str, limit: int) -> dict[int, float]:
        """The BM25 scores of the best passages, by id."""
        with self._transaction() as db:
            count = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
            phrases = [f'"{word}"' for word in query_words(query)]
            counted = sorted((db.execute(count, (it, _MATCHES)).fetchone()[0], it) for it in phrases)
            used, matches = list[str](), 0
            for found, phrase in counted:
                if found and (not used or matches + found <= _MATCHES):
                    used.append(phrase)
                    matches += found
            best = f"SELECT rowid, -bm25(words, {_WEIGHTS}) FROM words WHERE words MATCH ? ORDER BY 2 DESC, 1 LIMIT ?"
            return dict(db.execute(best, (" OR ".join(used), limit))) if used else {}

    def passages(self, ids: Sequence[int]) -> dict[int, tuple[str, Passage]]:
        """Each with its source's name. One that was removed meanwhile is left out."""
        with self._transaction() as db:
            one = "SELECT id, source, text, title, place FROM passages WHERE id = ?"
            return {id: (source, Passage(*rest)) for it in ids for id, source, *rest in db.execute(one, (it,))}

    def unembedded(self, model: str, after: int, limit: int) -> list[tuple[int, str]]:
        """The id and text of the next passages that have no vector."""
        with self._transaction() as db:
            rows = db.execute(
                "SELECT id, title, text FROM passages WHERE id > ? AND NOT EXISTS"
                " (SELECT 1 FROM vectors WHERE digest = passages.digest AND model = ?) ORDER BY id LIMIT ?",
                (after, model, limit),
            )
            return [(id, whole(title, text)) for id, title, text in rows]

    def add_vectors(self, model: str, vectors: Mapping[bytes, Vectors]) -> None:
        with self._transaction(write=True) as db:
            db.executemany(
                "INSERT OR REPLACE INTO vectors SELECT digest, ?, ? FROM passages WHERE digest = ? LIMIT 1",
                ((model, vector.tobytes(), digest) for digest, vector in vectors.items()),
            )

    def vectors(self, model: str) -> tuple[list[int], Vectors]:
        """The ids of the passages that have a vector, and a row for each."""
        ids, numbers = [], bytearray()
        with self._transaction() as db:
            joined = "SELECT id, vector FROM vectors JOIN passages USING (digest) WHERE model = ?"
            for id, vector in db.execute(joined, (model,)):
                ids.append(id)
                numbers += vector
        return ids, np.frombuffer(numbers, np.float32).reshape(len(ids), -1 if ids else 0)

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with self._connection or self._connect() as db:
                    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    self._writes += write
                    yield db
            except (sqlite3.Error, OSError) as error:
                damaged = getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED
                if self._file:
                    self._disconnect()
                    if damaged:
                        self._file.unlink(missing_ok=True)
                message = f"the search index {self._file or 'in memory'} cannot be used: {error}"
                raise StoreError(message, code="index_damaged" if damaged else "") from error

    def _connect(self) -> sqlite3.Connection:
        if self._file:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._file.exists():  # Closing a file would drop the locks that this process holds on it.
                os.close(os.open(self._file, os.O_CREAT | os.O_RDWR, 0o600))
        db = sqlite3.connect(self._file or ":memory:", _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self._connection, self._close = db, finalize(self, db.close)
        self._writes += 1
        for statement in _SCHEMA:
            db.execute(statement)
        return db

    def _disconnect(self) -> None:
        if self._connection:
            self._close()
        self._connection = None


def _remove(db: sqlite3.Connection, name: str) -> list[bytes]:
    """Returns the digests of its passages."""
    rows = db.execute("SELECT id, digest FROM passages WHERE source = ?", (name,)).fetchall()
    db.executemany("DELETE FROM words WHERE rowid = ?", ((id,) for id, _ in rows))
    db.execute("DELETE FROM passages WHERE source = ?", (name,))
    db.execute("DELETE FROM sources WHERE name = ?", (name,))
    return [digest for _, digest in rows]


def _add(db: sqlite3.Connection, name: str, source: Source) -> None:
    db.execute("INSERT INTO sources VALUES (?, ?, ?)", (name, source.version, source.problem))
    for passage in source.passages:
        text, title, place, keywords = (it.encode(errors="replace").decode() for it in astuple(passage))
        row = name, digest_of(whole(title, text)), text, title, place
        id = db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
        words = id, indexed(title), indexed(text), indexed(keywords)
        db.execute("INSERT INTO words (rowid, title, text, keywords) VALUES (?, ?, ?, ?)", words)
