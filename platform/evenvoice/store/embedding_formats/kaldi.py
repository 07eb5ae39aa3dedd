"""Kaldi's `.ark` and `.scp`, with speakers in `utt2spk` and splits in `utt2split` beside them."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from evenvoice.errors import UserError
from evenvoice.store.atomic import replacing
from evenvoice.store.embedding_formats import Stored
from evenvoice.store.embedding_formats.kaldi_archive import (
    Archive,
    open_archive,
    records,
    stacked,
    vector_at,
    write_archive,
)

SPEAKERS, SPLITS = "utt2spk", "utt2split"
_NOT_IN_A_WORD = re.compile(r"[\s\x00-\x1f\x7f]")

log = logging.getLogger(__name__)


def read(path: Path) -> Stored:
    pairs = _listed_vectors(path) if path.suffix.lower() == ".scp" else list(records(open_archive(path)))
    ids = [key for key, _ in pairs]
    vectors = stacked(ids, [vector for _, vector in pairs])
    speakers, splits = (_labels(_label_file(path, name), ids) for name in (SPEAKERS, SPLITS))
    return Stored(np.array(ids, str), vectors, speakers, splits)


def written_files(path: Path) -> tuple[Path, Path]:
    """Always both, since an old list beside a new archive would name the wrong vectors."""
    if path.suffix.lower() == ".scp":
        return path.with_suffix(".ark"), path
    return path, path.with_suffix(".scp")


def write(stored: Stored, path: Path) -> None:
    ark, scp = written_files(path)
    if not path.exists() and (other := scp if path == ark else ark).exists():
        raise UserError(f"Writing it would replace {other} too. Choose another name, or remove that file.")
    for name, column in ("id", stored.ids), ("speaker", stored.speakers), ("split", stored.splits):
        if column is not None and (spaced := next(filter(_NOT_IN_A_WORD.search, column.tolist()), None)):
            raise UserError(
                f"The {name} {spaced!r} has a space or a control character, which Kaldi's files cannot hold. "
                "Rename it, or write .npz or .parquet."
            )
    ids, archive = stored.ids.tolist(), ark.absolute()
    with ExitStack() as drafts:
        # They are put in place last first, so the list appears only when all else is there.
        listing = drafts.enter_context(replacing(scp))
        for name, labels in (SPEAKERS, stored.speakers), (SPLITS, stored.splits):
            if file := _label_file_to_write(path, name, ids, labels):
                lines = () if labels is None else zip(ids, labels.tolist(), strict=True)
                _write_table(sorted(lines), drafts.enter_context(replacing(file)))
        places = write_archive(ids, stored.vectors, drafts.enter_context(replacing(ark)))
        _write_table(zip(ids, (f"{archive}:{place}" for place in places), strict=True), listing)
        scp.unlink(missing_ok=True)


def _read_table(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path.name} is not UTF-8 text. Save it as such.") from error
    table: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        match line.split(None, 1):
            case [key, _] if key in table:
                raise UserError(f"{path.name}, line {number}: the id {key!r} repeats. Give each id one line.")
            case [key, value]:
                table[key] = value.rstrip()
            case [key]:
                raise UserError(f"{path.name}, line {number}: {key[:80]!r} has no value after it. Give one.")
    return table


def _write_table(lines: Iterable[tuple[str, str]], path: Path) -> None:
    path.write_text("".join(f"{key} {value}\n" for key, value in lines if value), "utf-8")


def _listed_vectors(scp: Path) -> list[tuple[str, np.ndarray]]:
    table, archives = _read_table(scp), defaultdict(list)
    for key, value in table.items():
        if "|" in (value[0], value[-1]):
            raise UserError(
                f"{key!r} is to come from a shell command, and evenvoice runs none. "
                "Write the vectors to a file with Kaldi's copy-vector, and give that."
            )
        name, colon, place = value.rpartition(":")
        has_place = colon and place.isdecimal() and len(place) < 19
        archives[name if has_place else value].append((key, int(place) if has_place else 0))
    vectors: dict[str, np.ndarray] = {}
    for name, places in archives.items():
        archive, keys = open_archive(_find_archive(name, scp, places)), [key for key, _ in places]
        try:
            _refuse_stale(archive, places)
            # Copied, which lets go of the file: a list may name thousands.
            found = stacked(keys, [vector_at(archive, place, key)[0] for key, place in places])
        except UserError as error:
            raise UserError(f"{name}: {error}") from error
        vectors.update(zip(keys, found, strict=True))
    return [(key, vectors[key]) for key in table]


def _refuse_stale(archive: Archive, places: list[tuple[str, int]]) -> None:
    """Recipes rename a list's keys, but never to another of its keys."""
    marks = {f"{key} ".encode() for key, _ in places}
    for key, place in places:
        mark = f"{key} ".encode()
        if (found := archive[max(place - len(mark), 0) : place]) != mark and found in marks:
            raise UserError(
                f"{key!r} points at the vector of {found[:-1].decode()!r}, so the archive has changed since "
                "this list was written. Give the archive itself."
            )


def _find_archive(name: str, scp: Path, places: list[tuple[str, int]]) -> Path:
    """A relative path starts at a recipe's root, which is most often above the list."""
    for folder in *scp.absolute().parents, Path():
        if (folder / name).is_file():
            return folder / name
    # The files were moved together. Archives' names repeat, so its keys must prove that this is the one.
    if (beside := scp.parent / Path(name).name).is_file():
        archive, marks = open_archive(beside), ((f"{key} ".encode(), place) for key, place in places)
        if all(archive[place - len(mark) : place] == mark for mark, place in marks):
            return beside
    raise UserError(
        f"{places[0][0]!r} is to be in {name}, and there is no such file. "
        "Correct the path, or put the archive beside this list."
    )


def _label_file(path: Path, name: str) -> Path:
    own = path.with_suffix(f".{name}")
    return own if own.exists() else path.with_name(name)


def _labels(file: Path, ids: list[str]) -> np.ndarray | None:
    table = _read_table(file) if file.exists() else {}
    labels = [table.get(key, "") for key in ids]
    return np.array(labels, str) if any(labels) else None


def _label_file_to_write(path: Path, name: str, ids: list[str], labels: np.ndarray | None) -> Path | None:
    """None if reading gives these labels already. A folder's `utt2spk` may serve others, so it stays."""
    file, own = _label_file(path, name), path.with_suffix(f".{name}")
    found = _labels(file, ids)
    if found is None if labels is None else np.array_equal(found, labels):  # type: ignore[arg-type]
        return None
    if file != own and file.exists():
        log.warning("%s does not fit %s and is left as it is. %s takes its place.", file, path.name, own.name)
        return own
    return file
