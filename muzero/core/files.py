"""Reading what people typed, and writing so that a crash or a full disk loses nothing."""

import csv
import io
import itertools
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import ftfy

from muzero.core.errors import UserError
from muzero.core.settings import DEEPEST, require_shallow

LARGEST_TEXT = 64 * 2**20
LOCK_NAME = ".lock"
PARTIAL_SUFFIX = ".partial"
_DEEP_KEY = re.compile(rf"""^[\t\[]*+(?:[\w"' -]++\.){{{DEEPEST}}}""", re.MULTILINE)
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")
# What word processors and web pages put in place of plain spaces and hyphens.
_LOOKALIKES = str.maketrans({"\u00a0": " ", "\u2212": "-", "\u200b": "", "\ufeff": "", "\x1a": ""})


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path, largest: int = LARGEST_TEXT) -> str:
    """A text file in UTF-8, UTF-16 or Windows-1252, with any line ending."""
    with reading(path), path.open("rb") as file:
        data = file.read(largest + 1)
    if len(data) > largest:
        raise UserError(f"{path} is over the limit of {largest // 2**20} MB")
    text, _ = ftfy.guess_bytes(data)
    if "\0" in text:
        raise UserError(f"{path} is not a text file. Save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").translate(_LOOKALIKES)


def read_toml(path: Path, largest: int = 2**20) -> dict[str, Any]:
    text = read_text(path, largest)
    # The parser's time grows with the square of a key's depth.
    if _DEEP_KEY.search(text):
        raise UserError(f"{path} has a key of over {DEEPEST} parts")
    try:
        values = tomllib.loads(text)
    except RecursionError:
        raise UserError(f"{path} nests over {DEEPEST} deep") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {str(error).partition(';')[0]}") from None
    require_shallow(values, str(path))
    return values


def read_json(path: Path) -> Any:
    try:
        with reading(path):
            return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def check_version(found: Any, newest: int, path: Path | str) -> int:
    if str(found) not in map(str, range(1, newest + 1)):
        raise UserError(
            f"{path} has format version {found}, and this release reads up to version {newest}. "
            "If a later release wrote it, upgrade muzero"
        )
    return int(found)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk, a missing permission and the like as the user's to put right."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None


def write_atomically(
    path: Path, data: bytes | str | Callable[[Path], Any], keep_as: Path | None = None
) -> None:
    """Replace `path` once all of `data` is on disk. The old file moves to `keep_as`, if given.

    `data` may be a function that writes a file, for what is too large to copy in memory.
    """
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if callable(data):
                data(partial)
            else:
                partial.write_bytes(data.encode() if isinstance(data, str) else data)
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            if keep_as is not None and path.exists():
                path.replace(keep_as)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.DictWriter(
        buffer, list({key: 0 for row in rows for key in row}), lineterminator="\n"
    )
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {
                k: f"'{v}" if isinstance(v, str) and v.startswith(_FORMULA) else v
                for k, v in row.items()
            }
        )
    write_atomically(path, buffer.getvalue())


def read_csv(path: Path) -> list[dict[str, str]]:
    rows = csv.DictReader(io.StringIO(read_text(path).strip()))
    return [
        {str(k).strip().lower(): str(v or "").strip().removeprefix("'") for k, v in row.items()}
        for row in rows
        if any(row.values())
    ]


def contents(folder: Path) -> list[Path]:
    """What a folder holds, less our own lock and unfinished writes."""
    entries = folder.iterdir() if folder.is_dir() else ()
    return [p for p in entries if p.name != LOCK_NAME and p.suffix != PARTIAL_SUFFIX]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create and hold a folder. The system releases it even if this process is killed."""
    lock = filelock.FileLock(folder / LOCK_NAME)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"another process is writing to {folder}") from None
    try:
        yield
    finally:
        lock.release()


def fresh_folder(name: str) -> Path:
    """The first of runs/NAME, runs/NAME-2, ... that does not exist."""
    stem = "runs/" + re.sub(r"\W+", "-", name)
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())
