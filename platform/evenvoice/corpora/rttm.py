"""RTTM, the format in which diarisation tools exchange turns. A line is

SPEAKER recording channel start duration <NA> <NA> speaker <NA> <NA>
"""

import math
import re
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from evenvoice.corpora.encodings import decoded
from evenvoice.corpora.manifest import CHANNEL
from evenvoice.errors import UserError
from evenvoice.locations import is_on_disk

_EXAMPLE = "SPEAKER call 1 12.30 4.50 <NA> <NA> ann <NA> <NA>"
_OTHER_TYPES = {
    *("SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "SU", "CB", "A/P", "SPKR-INFO"),
}
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?"
# pyannote and NeMo write a file's name as it is, and people type names, so both may have spaces.
_TURN = re.compile(
    rf"SPEAKER\s+(?P<recording><NA>|[^<]+?)\s+(?P<channel>\d+|[AB]|<NA>)"
    rf"\s+(?P<start>{_NUMBER})\s+(?P<seconds>{_NUMBER})"
    rf"(?:\s+<?NA>?){{2}}\s+(?P<speaker><NA>|[^<]+?)"
    rf"(?:\s+(?:<NA>|{_NUMBER})\s+(?:<NA>|{_NUMBER})|\s+<NA>)?",
    re.IGNORECASE,
)
_NOBODY = "<na>", "unknown"
_OWN_LINE = re.compile(r"SPEAKER \S+ \d+ (\d+\.\d{3}0 ){2}<NA> <NA> \S+ <NA> <NA>")


def rttm_files(path: Path) -> list[Path]:
    return sorted(path.glob("[!.]*.[rR][tT][tT][mM]")) if is_on_disk(path) and path.is_dir() else [path]


def read_rttm(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """The turns in a file or a folder's files: `recording`, channel, `start`, `end`, `speaker` and `file`."""
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Give --rttm a file of turns.")
    turns = [
        (*_turn(line, f"{file}, line {number}"), file.stem)
        for file in rttm_files(path)
        for number, line in enumerate(
            map(str.strip, decoded(file, file.read_bytes(), encoding).splitlines()), 1
        )
        if line and line[0] not in ";#" and line.split()[0].upper() not in _OTHER_TYPES
    ]
    if not turns:
        raise UserError(f"{path} holds no turns. Each is a line such as `{_EXAMPLE}`.")
    table = pd.DataFrame(turns, columns=["recording", CHANNEL, "start", "end", "speaker", "file"])
    return table.astype({"speaker": "str"})


def _turn(line: str, place: str) -> tuple[str, int, float, float, str | None]:
    if not (found := _TURN.fullmatch(normalize("NFC", line))):
        raise UserError(f"{place}: {line[:100]!r} is no turn. Write it as `{_EXAMPLE}`, in seconds.")
    start, seconds = (float(found[name].replace(",", ".")) for name in ("start", "seconds"))
    if min(start, seconds) < 0 or not math.isfinite(start + seconds):
        raise UserError(f"{place}: a turn cannot start at {start:g} s and last {seconds:g} s. Correct it.")
    channel, speaker = found["channel"].upper(), found["speaker"]
    number = int(channel) if channel.isdecimal() else 1 + (channel == "B")
    end = round(start + seconds, 3)
    return found["recording"], number, round(start, 3), end, None if speaker.lower() in _NOBODY else speaker


def rttm_text(turns: pd.DataFrame) -> str:
    """For rows with `path`, `start` and `end`. A recording goes by its file's stem, unless two share one."""
    stems = pd.Series({path: Path(path).stem for path in turns["path"].unique()})
    names = stems.mask(stems.map(as_field).duplicated(keep=False), stems.index.to_series())
    columns = turns.reindex(columns=["path", CHANNEL, "start", "end", "speaker"]).astype({"speaker": "str"})
    return "".join(
        f"SPEAKER {as_field(names[path])} {channel:.0f} {start:.3f}0 {end - start:.3f}0 <NA> <NA> "
        f"{as_field(speaker)} <NA> <NA>\n"
        for path, channel, start, end, speaker in columns.fillna(
            {CHANNEL: 1, "speaker": "unknown"}
        ).to_numpy()
    )


def is_own_rttm(path: Path) -> bool:
    """Other tools cannot read a comment, so the mark of evenvoice's files is a fourth decimal that is 0."""
    return all(map(_OWN_LINE.fullmatch, path.read_text(encoding="utf-8").splitlines()))


def as_field(text: str) -> str:
    return re.sub(r"\s", "_", text)
