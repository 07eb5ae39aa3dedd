"""From recordings to their speakers' turns: given as RTTM, taken by channel, or found by their voices."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import normalize

import numpy as np
import pandas as pd

from evenvoice.bundles.embedder import Embedder
from evenvoice.bundles.features import Workers
from evenvoice.bundles.format import Lengths
from evenvoice.bundles.windows import Recording, at_pauses, in_spans, in_windows, spans_of
from evenvoice.corpora.audio import SHORTEST_SECONDS, BadClip, channel_count, require_channel
from evenvoice.corpora.manifest import CHANNEL
from evenvoice.corpora.rttm import as_field, read_rttm
from evenvoice.corpora.speech import activity, without_echoes
from evenvoice.encoders.lookup import Encoder
from evenvoice.errors import UserError
from evenvoice.locations import located, require_on_disk
from evenvoice.store.vectors import unit_embeddings

if TYPE_CHECKING:
    from evenvoice.index.naming import Roster

_ANONYMOUS = re.compile(r"(speaker|spk|channel|unknown)[ _-]?\d{1,2}|[a-z]|\d", re.IGNORECASE)
"""Labels that tools give anew in each recording."""
_NAMING_TURNS, _NAMING_SECONDS = 20, 10
_MOST_OVERRUN_SECONDS = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Cutting:
    """How recordings are cut into turns. Each field is a keyword of `predict`, `embed` and the index."""

    at_pauses: bool = False
    """Cut every clip at its pauses, and look for no speakers."""
    rttm: str | os.PathLike | None = None
    """An RTTM file with the turns, or a folder of such files."""
    diarize: bool = False
    """Find the speakers by their voices."""
    num_speakers: int | None = None
    """How many speakers each recording has. This turns `diarize` on."""
    by_channel: bool = False
    """Each channel is a speaker. With `rttm`, each turn is read from the channel that it names."""
    index: str | os.PathLike | None = None
    """The index that names the speakers. Without `rttm` or `by_channel`, this turns `diarize` on."""
    min_score: float | None = None
    """The score in the index that a speaker must exceed to get a name."""

    def __post_init__(self) -> None:
        if (self.diarize or self.num_speakers is not None) and (self.rttm or self.by_channel):
            raise UserError(
                "--rttm and --by-channel give the speakers. Leave out --diarize and --num-speakers."
            )
        if self.num_speakers is not None and not (self.num_speakers >= 1 and self.num_speakers % 1 == 0):
            raise UserError(f"--num-speakers is {self.num_speakers}. Give a whole number from 1.")
        if self.min_score is not None and not (self.index and -1 <= self.min_score <= 1):
            raise UserError("--min-score is a score in an index. Give it with --index, and from -1 to 1.")

    @property
    def gives_speakers(self) -> bool:
        return bool(self.rttm or self.by_channel or self.diarize or self.num_speakers or self.index)

    def __bool__(self) -> bool:
        return self.at_pauses or self.gives_speakers


class Cutter:
    """Reads its RTTM, its index and its encoders' names when it is made, before any long work."""

    def __init__(self, cutting: Cutting, embedder: Embedder, encoding: str | None = None) -> None:
        self.cutting, self._embedder = cutting, embedder
        self._given = read_rttm(located(cutting.rttm), encoding) if cutting.rttm else None
        self._roster = _roster(cutting, embedder) if cutting.index else None
        self._diarizing_encoder: Encoder | None = None
        if cutting.gives_speakers and not (cutting.rttm or cutting.by_channel):
            self._diarizing_encoder = embedder.encoder(self._roster.encoder if self._roster else None)

    def rows(
        self,
        clips: pd.DataFrame,
        window: float | None = None,
        trained: Lengths | None = None,
        targets: Sequence[str] = (),
        elsewhere: Workers | None = None,
    ) -> pd.DataFrame:
        """Rows from `whole_clips`, cut as asked, and otherwise as `in_windows` does."""
        if self.cutting.gives_speakers:
            clips = self._turns(clips, elsewhere, is_for_corpus=not trained)
        elif self.cutting.at_pauses:
            clips = at_pauses(clips, np.full(len(clips), True), None if window else trained)
        return in_windows(clips, (window or 0) if self.cutting else window, trained, targets)

    def _turns(self, clips: pd.DataFrame, elsewhere: Workers | None, is_for_corpus: bool) -> pd.DataFrame:
        """A label such as `speaker1` holds in one recording, so among several it follows that one's name.

        So it does in a corpus or an index, where other recordings' turns may join these.
        """
        # Channels and an RTTM's labels hold for all the segments of a file.
        is_segment = clips["path"].duplicated(keep=False) & (not self._diarizing_encoder)
        recordings = clips["_recording"].mask(is_segment, clips["path"]).set_axis(clips["_clip"])
        # The speakers that a manifest names are those of whole clips.
        clips = clips.assign(speaker=pd.Series(index=clips.index, dtype="str"))
        if self._given is not None:
            rows = in_spans(clips, _GivenTurns(self._given, clips, self.cutting.by_channel).within)
        elif self._diarizing_encoder:
            rows = self._diarized(in_spans(clips, _pieces), self._diarizing_encoder, elsewhere)
        else:
            rows = in_spans(clips, _by_channel)
        speakers = rows["speaker"]
        is_anonymous = speakers.str.fullmatch(_ANONYMOUS, na=False)
        are_apart = is_for_corpus or recordings.nunique() > 1
        prefixes = rows["_clip"].map(recordings) + ":" if are_apart else pd.Series("", rows.index)
        rows = rows.assign(speaker=speakers.mask(is_anonymous, prefixes + speakers))
        if self._roster:
            names = rows["speaker"].map(self._enrolled_names(rows, self._roster, elsewhere)).astype("str")
            strangers = rows["speaker"][is_anonymous & names.isna()]
            numbers = strangers.groupby(prefixes).transform(lambda own: pd.factorize(own)[0] + 1)
            rows["speaker"] = names.fillna(prefixes + "unknown" + numbers.astype("str")).fillna(
                rows["speaker"]
            )
        return rows

    def _diarized(self, pieces: pd.DataFrame, encoder: Encoder, elsewhere: Workers | None) -> pd.DataFrame:
        from evenvoice.clustering.conversation import find_speakers

        log.info("Finding speakers with %s.", encoder.name)
        problems, vectors = self._embedder.embed(pieces, encoder, elsewhere)
        usable, count = pieces[problems == ""], self.cutting.num_speakers
        speakers, spans = np.full(len(pieces), None), usable[["start", "end"]].to_numpy()
        for own in usable.groupby("_clip").indices.values():
            found = find_speakers(vectors[own], spans[own], count and int(count))
            speakers[usable.index[own]] = [f"speaker{number + 1}" for number in found]
        pieces = pieces.assign(speaker=pd.array(speakers, "str"), _problem=problems)
        before = pieces[["_clip", "speaker", "end"]].shift().to_numpy()
        goes_on = (pieces[["_clip", "speaker", "start"]].to_numpy() == before).all(axis=1)
        lasts = pieces[np.append(~goes_on[1:], True)]
        turns = pieces[~goes_on].assign(**{name: lasts[name].array for name in ("end", "_end", "_tail")})
        return turns.assign(_seconds=turns["end"] - turns["start"]).reset_index(drop=True)

    def _enrolled_names(
        self, rows: pd.DataFrame, roster: "Roster", elsewhere: Workers | None
    ) -> dict[str, str]:
        """By each speaker's label. The voice is the mean of their longest turns, in the index's encoder."""
        spoken = rows[rows["speaker"].notna() & (rows["_problem"] == "")]
        longest = spoken.sort_values("_seconds", kind="stable").groupby("speaker").tail(_NAMING_TURNS)
        seconds = longest["_seconds"].clip(upper=_NAMING_SECONDS)
        heard = longest.assign(
            _seconds=seconds, _end=longest["start"] + seconds, end=longest["start"] + seconds
        )
        problems, vectors = self._embedder.embed(heard, roster.encoder or self._embedder.encoder(), elsewhere)
        if not len(vectors):
            return {}
        labels, weights = (heard[name][problems == ""].to_numpy() for name in ("speaker", "_seconds"))
        sums = pd.DataFrame(unit_embeddings(vectors) * weights[:, None]).groupby(labels).sum()
        means = sums.div(pd.Series(weights).groupby(labels).sum(), axis=0).to_numpy(np.float32)
        named = {}
        for label, name, score in zip(sums.index, *roster.closest(means), strict=True):
            if is_named := score > roster.min_score:
                named[label] = str(name)
            verdict = "is" if is_named else "is not enrolled. The closest is"
            log.info(
                "%s %s %s, with a score of %.2f; a name needs %.2f.",
                label,
                verdict,
                name,
                score,
                roster.min_score,
            )
        return named


def _roster(cutting: Cutting, embedder: Embedder) -> "Roster":
    # The index's compiled kernels take a while to import.
    from evenvoice.index.naming import Roster

    assert cutting.index
    roster = Roster(require_on_disk(located(cutting.index)).absolute(), cutting.min_score)
    if not (roster.encoder or embedder.named):
        raise UserError(
            f"The index {cutting.index} was built from embeddings, and records no speaker encoder. "
            "Set encoder.speaker to the one that made them."
        )
    return roster


def _pieces(recording: Recording) -> pd.DataFrame:
    return spans_of(recording.activity().pieces())


def _by_channel(recording: Recording) -> pd.DataFrame:
    path, start, seconds = recording.path, recording.start, recording.seconds
    if (count := channel_count(path)) == 1:
        raise BadClip("it has only one channel, so use --diarize in place of --by-channel")
    require_channel(recording.channel, count)
    channels = without_echoes([activity(path, start, seconds, number + 1) for number in range(count)])
    return pd.concat(
        spans_of(channel.stretches()).assign(**{CHANNEL: number, "speaker": f"channel{number}"})
        for number, channel in enumerate(channels, 1)
        if recording.channel in (None, number)
    )


class _GivenTurns:
    """An RTTM's turns, for the recordings that it calls by their id, their file's path, name or stem."""

    def __init__(self, turns: pd.DataFrame, clips: pd.DataFrame, by_channel: bool) -> None:
        if by_channel and (turns[CHANNEL] == 0).any():
            raise UserError("The RTTM has turns on channel 0, but --by-channel counts from 1. Renumber them.")
        kept = ["start", "end", "speaker", *[CHANNEL] * by_channel]
        # Tools give audio in memory a name such as `waveform`, so the RTTM file's own name may have to tell.
        is_alone = turns.groupby("file")["recording"].transform("nunique") == 1
        is_alone &= ~turns["recording"].map(_spelled).isin(
            chain(*map(_names, clips["_recording"], clips["path"]))
        )
        by_file, listed = (
            {name: own[kept].drop_duplicates() for name, own in table.groupby(table[column].map(_spelled))}
            for table, column in ((turns[is_alone], "file"), (turns, "recording"))
        )
        self._turns: dict[tuple[str, str], pd.DataFrame] = {}
        files: dict[str, str] = {}
        for name, path in clips[["_recording", "path"]].to_numpy():
            names = _names(name, path)
            known = listed if listed.keys() & names else by_file
            if found := next((one for one in names if one in known), None):
                if files.setdefault(found, path) != path:
                    raise UserError(
                        f"The RTTM's recording {found!r} could be {files[found]} or {path}. "
                        "Give these one at a time, or name each by its id in the RTTM."
                    )
                self._turns[name, path] = known[found]
        if not files and len(listed) == turns["file"].nunique() == clips["path"].nunique() == 1:
            ((found, own),) = listed.items()
            log.warning("The RTTM's turns are of %r. They are taken for those of %s.", found, name)
            self._turns = dict.fromkeys(map(tuple, clips[["_recording", "path"]].to_numpy()), own)
        if not self._turns:
            raise UserError(
                f"The RTTM has the turns of {', '.join(list(listed)[:3])}, and of no given recording. "
                f"Its second field must be a file's name without the suffix, such as {Path(path).stem}."
            )

    def within(self, recording: Recording) -> pd.DataFrame:
        if (turns := self._turns.get((recording.name, recording.file))) is None:
            raise BadClip("the RTTM has no turns of it")
        if recording.channel and CHANNEL in turns:
            turns = turns[turns[CHANNEL] == recording.channel]
        end = recording.start + recording.seconds
        if recording.is_to_its_end and (last := turns["end"].max()) > end + _MOST_OVERRUN_SECONDS:
            raise BadClip(f"it lasts {end:g} s, but its turns in the RTTM go on until {last:g} s")
        own = turns.assign(start=turns["start"].clip(recording.start), end=turns["end"].clip(upper=end))
        is_kept = (own["end"] - own["start"]).round(3) >= SHORTEST_SECONDS
        if brief := (~is_kept & (turns["end"] > recording.start) & (turns["start"] < end)).sum():
            log.warning(
                "%s has %d turns under %g s, which are left out.", recording.name, brief, SHORTEST_SECONDS
            )
        return own[is_kept]


def _names(name: str, path: str) -> list[str]:
    return list(map(_spelled, (name, path, Path(path).name, Path(path).stem)))


def _spelled(name: str) -> str:
    return as_field(normalize("NFC", name))
