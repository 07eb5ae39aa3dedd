"""A table's time columns, whatever their names and units, as a segment's `start` and `end` in seconds."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import soundfile

from evenvoice.corpora.audio import END_TOLERANCE_SECONDS, BadClip, header_seconds
from evenvoice.corpora.columns import UnclearColumns, letters, set_aside
from evenvoice.corpora.tables import numbers, refuse_rows
from evenvoice.errors import UserError
from evenvoice.locations import located
from evenvoice.object_storage import is_url, local_copy

TIME_WORDS = {
    "start": "start|begin|beginning|onset|tmin|xmin|from",
    "end": "end|stop|finish|offset|tmax|xmax|to",
    "duration": "duration|dur|length|len",
}
_VAGUE_WORDS = ("from", "to", "length", "len")
"""They often mean something else, so they count only where they complete a pair of times."""
UNIT_WORDS = {
    # ELAN calls its columns like `Begin Time - hh:mm:ss.ms` and `Begin Time - ss.msec`.
    "s": "|s|secs?|seconds?|ssmsec|(?:hh)?mmss(?:ms)?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uµμ]s|microseconds?",
    "min": "mins?|minutes?",
    "samples": "samp|samples?",
    "frames": "frames?|idx|index",
}
UNITS_A_SECOND = {"s": 1, "ms": 1000, "us": 1_000_000, "min": 1 / 60}
CHECKED_SEGMENTS, FEW_SEGMENTS_SHARE, FEW_BAD_SHARE = 50, 0.05, 0.25
CHECKED_OBJECTS = 5
RATE_COLUMNS = ("sample_rate", "samplerate", "sampling_rate", "sr")
CLOCK = (
    r"(?:(?P<days>[0-9]+) days?,? ?)?"
    r"(?:(?:(?P<hours>[0-9]+):)?(?P<minutes>[0-9]+):(?P<seconds>[0-5]?[0-9](?:[.,][0-9]+)?))?"
)
"""`1:02.5`, `00:01:02,500`, and `0 days 00:01:02.5` as pandas and audformat write it."""
_DATE = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]|[0-9:.]+ ?[AaPp]\.?[Mm]"
_BOX_SIDE = re.compile(r"x[\W_]+m(in|ax)")
_BOUND_WORD = re.compile(rf"(?:^|[\W_])(?:{TIME_WORDS['start']}|{TIME_WORDS['end']}|t[012])(?:$|[\W_])")
_THOUSANDS = r"[1-9][0-9]{0,2}\.[0-9]{3}"


def _groups(words: Mapping[str, str]) -> str:
    return "|".join(f"(?P<{name}>{spellings})" for name, spellings in words.items())


_NAME = re.compile(
    f"(?:segment|seg|utterance|utt|turn|speech|chunk|clip|time|t)?(?:{_groups(TIME_WORDS)})"
    f"(?:time|timestamp|offset|pos|position)?(?:in)?(?:{_groups(UNIT_WORDS)})"
)


@dataclass(frozen=True)
class TimeColumn:
    name: str
    unit: str


Times = dict[str, TimeColumn]
"""By role: `start`, and `end` or `duration`."""


def time_role(name: str) -> tuple[str, str] | None:
    """The role and the unit that a name such as `start_ms` or `End time (s)` tells."""
    if not (found := _NAME.fullmatch(letters(name))) or _BOX_SIDE.search(name):
        return None
    role, unit = (group for group, text in found.groupdict().items() if text is not None)
    return role, unit


def find_times(table: pd.DataFrame, names: Iterable[str], path: Path, chosen: Times | None = None) -> Times:
    """The columns among `names` that give segments, beside the `chosen` ones.

    A duration counts only beside a start without an end. Otherwise it merely describes the clip.
    """
    # Praat's `xmin` is a time, but beside `ymin` it is the side of a box.
    names = [name for name in names if name not in ("xmin", "xmax") or "ymin" not in table]
    times = _times_among(table, [name for name in names if _word(name) not in _VAGUE_WORDS], path, chosen)
    if len(times) < 2 and len(pair := _times_among(table, names, path, chosen)) == 2:
        times = pair
    _require_units(times, path)
    return times


def _word(name: str) -> str | None:
    """The one of the TIME_WORDS that a name has."""
    found = _NAME.fullmatch(letters(name))
    return next(filter(None, found.group(*TIME_WORDS))) if found else None


def looks_like_bound(cells: pd.Series) -> bool:
    """Whether a column may hold starts or ends, under a name such as `word_onset` that is not known."""
    return bool(_BOUND_WORD.search(str(cells.name))) and _holds_times(cells)


def _times_among(table: pd.DataFrame, names: list[str], path: Path, chosen: Times | None) -> Times:
    times = dict(chosen or {})
    candidates: dict[str, list[TimeColumn]] = {role: [] for role in (*TIME_WORDS, "offset")}
    for name in names:
        if (told := time_role(name)) and (name in ("start", "end") or _holds_times(table[name])):
            candidates["offset" if _word(name) == "offset" else told[0]].append(TimeColumn(name, told[1]))
    # An offset is the end beside an onset. NeMo and Kaldi mean the start by it.
    has_start = "start" in times or candidates["start"]
    if has_start and not candidates["end"] and not candidates["duration"]:
        candidates["end"] = candidates["offset"]
    elif not has_start and (candidates["end"] or candidates["duration"] or times):
        candidates["start"] = candidates["offset"]
    for role in TIME_WORDS:
        is_needed = {"end": "duration" not in times, "duration": set(times) == {"start"}}.get(role, True)
        if role not in times and is_needed and candidates[role]:
            times[role] = _plainest(candidates[role], role, path)
    return times


def with_bounds(table: pd.DataFrame, times: Times, path: Path) -> pd.DataFrame:
    """With the columns `start` and `end`, still as text. Samples stay samples, for `samples_as_seconds`."""
    if all(column == TimeColumn(role, "s") for role, column in times.items()) and "duration" not in times:
        return table
    bounds = _bounds(table, times, path)
    refuse_backwards(table, bounds, {role: column.name for role, column in times.items()}, path)
    rest = set_aside(table.drop(columns=[times[role].name for role in bounds if role in times]), bounds)
    return pd.concat([rest, bounds.astype("str")], axis="columns")


def refuse_backwards(table: pd.DataFrame, bounds: pd.DataFrame, names: Mapping[str, str], path: Path) -> None:
    """Refuse negative times and segments of no length. `names` has the table's column for each role."""
    start, end = (cells for _, cells in bounds.reindex(columns=["start", "end"]).items())
    for role, cells in ("start", start), ("end", end):
        if role in names:
            problem = "is negative. Count from the file's beginning, or leave it empty."
            refuse_rows(table, cells < 0, names[role], path, problem)
    for role, problem in (
        ("end", "is not after the start. Count both from the file's beginning."),
        ("duration", "is no length. Correct or empty it."),
    ):
        if role in names:
            refuse_rows(table, end <= start.fillna(0), names[role], path, problem)


def why_no_segments(table: pd.DataFrame, times: Times, path: Path) -> str:
    """Why a pair of time columns seems merely to describe the clips, or "". A few bad rows prove nothing."""
    cells = table[[column.name for column in times.values()]].dropna()
    is_plain = cells.apply(lambda column: column.str.fullmatch(f"{CLOCK}|[0-9., ]+")).all(axis="columns")
    plain = table.loc[cells.index[is_plain]]
    bounds = _bounds(plain, times, path)
    clips = plain.assign(**bounds)[bounds["end"] > bounds["start"]]
    if len(cells) - len(clips) > max(FEW_BAD_SHARE * len(cells), 1 if len(clips) else 0):
        return f"row {cells.index.difference(clips.index)[0]} and others like it have no start before an end"
    return misfit(samples_as_seconds(clips, times, path))


def _bounds(table: pd.DataFrame, times: Times, path: Path) -> pd.DataFrame:
    for column in times.values():
        if column.unit not in ("s", "min"):
            _refuse_thousands(table, column.name, path)
    values = {
        role: seconds(table, column.name, path, UNITS_A_SECOND.get(column.unit, 1))
        for role, column in times.items()
    }
    if (lengths := values.pop("duration", None)) is not None:
        values["end"] = (lengths + (values["start"].fillna(0) if "start" in values else 0)).round(9)
    return pd.DataFrame(values, index=table.index)


def samples_as_seconds(clips: pd.DataFrame, times: Times, path: Path) -> pd.DataFrame:
    """Divide bounds that count samples by the table's sample rate, or else by each file's own."""
    if not any(column.unit == "samples" for column in times.values()):
        return clips
    if column := next((name for name in RATE_COLUMNS if name in clips), None):
        rates = numbers(clips, column, path)
        refuse_rows(clips, ~(rates >= 1000), column, path, "is no sample rate. Give it in Hz, like 16000.")
    else:
        rates = clips["path"].map({file: _sample_rate(located(file)) for file in clips["path"].unique()})
        problem = (
            f"does not tell its sample rate, which times in samples need. Add a {RATE_COLUMNS[0]} column."
        )
        refuse_rows(clips, rates == 0, "path", path, problem)
    return clips.assign(**{bound: clips[bound] / rates for bound in ("start", "end") if bound in clips})


def misfit(clips: pd.DataFrame) -> str:
    """Why the bounds seem to be no places in the clips' files, or "". A few files' headers are read.

    Such times are in another unit, or tell where the clips were cut from a longer recording.
    """
    bounds = clips.reindex(columns=["start", "end"]).astype(float).dropna(how="all")
    bounds = bounds.sample(min(len(bounds), CHECKED_SEGMENTS), random_state=0).sort_index()
    files = clips["path"][bounds.index]
    # An object is downloaded whole for its header.
    bounds = bounds[~files.isin(files[files.map(is_url).astype(bool)].unique()[CHECKED_OBJECTS:])]
    lengths = pd.Series([_length(located(file)) for file in clips["path"][bounds.index]], bounds.index, float)
    latest = bounds.max(axis="columns")
    is_past = latest > lengths + END_TOLERANCE_SECONDS
    # A segment that is its whole file proves nothing.
    is_part = ~is_past & (latest - bounds["start"].fillna(0) < lengths - END_TOLERANCE_SECONDS)
    if is_past.sum() <= max(is_part.sum(), FEW_SEGMENTS_SHARE * len(bounds)):
        return ""
    row = is_past.idxmax()
    return f"row {row}: the segment reaches {latest[row]:g} s, but its file lasts {lengths[row]:.4g} s"


def seconds(table: pd.DataFrame, column: str, path: Path, units_a_second: float = 1) -> pd.Series:
    """A column of `read_table` that holds numbers in a unit, or clock times. Empty cells are NaN."""
    cells = table[column]
    is_clock = cells.str.fullmatch(CLOCK)
    problem = "is not a time. Write a plain number like 62.5, or a clock time like 1:02.5 or 00:01:02.500."
    plain = numbers(cells[~is_clock].to_frame(), column, path, problem) / units_a_second
    parts = cells[is_clock].str.replace(r"([0-9]),", r"\1.", regex=True).str.extract(CLOCK).astype(float)
    clock = (parts.fillna(0) @ [86_400, 3600, 60, 1]).round(9)
    return pd.concat([plain, clock]).reindex(table.index)


def _holds_times(cells: pd.Series) -> bool:
    """A column called `stop` may hold consonants, and `start_time` the recordings' dates."""
    return bool((cells.str.match(r"[+-]?[.,]?[0-9]") & ~cells.str.match(_DATE)).any())


def _refuse_thousands(table: pd.DataFrame, column: str, path: Path) -> None:
    """In a unit as small as milliseconds, `12.500` more likely has a German thousands point."""
    cells = table[column]
    is_doubtful = cells.str.fullmatch(_THOUSANDS)
    if is_doubtful.equals(cells.str.contains(".", regex=False)):
        problem = "may hold a decimal point or a thousands separator. Write whole numbers, with no separator."
        refuse_rows(table, is_doubtful, column, path, problem)


def _plainest(columns: list[TimeColumn], role: str, path: Path) -> TimeColumn:
    """Tables often give one time in several units."""
    unit = min((column.unit for column in columns), key=list(UNIT_WORDS).index)
    best = [column for column in columns if column.name == role] or [
        column for column in columns if column.unit == unit
    ]
    if len(best) > 1:
        raise UnclearColumns(
            f"{path}: {' and '.join(column.name for column in best)} could each be the {role}. "
            f"Rename one to {role}, or choose with `import table --column {role}={best[0].name}`."
        )
    return best[0]


def _require_units(times: Times, path: Path) -> None:
    units = {column.unit for column in times.values()}
    if "frames" in units or ("samples" in units and len(units) > 1):
        names = " and ".join(column.name for column in times.values())
        raise UnclearColumns(
            f"{path}: the unit of {names} is unclear. Give the times in seconds, or name the unit of each "
            "to `import table`, such as `--column start_samples=NAME`."
        )


def _length(file: Path) -> float:
    """NaN for a file that cannot be read, which is reported when it is used."""
    try:
        return header_seconds(file)[0]
    except (BadClip, OSError, UserError):
        return float("nan")


def _sample_rate(file: Path) -> float:
    """0 if the file does not tell it. A missing file is reported later, like any other, and gets NaN."""
    if not file.is_file():
        return float("nan")
    try:
        with local_copy(file) as copy:
            return soundfile.info(copy).samplerate
    except soundfile.LibsndfileError:
        return 0
