"""Version 0.1.0 misread some audio, such as silence and channels that cancel. Those features are not used."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from evenvoice.corpora.audio import is_plain_average
from evenvoice.extraction.shards import Clip, Extraction
from evenvoice.progress import progress_if_slow
from evenvoice.store.digests import digest
from evenvoice.store.features import FeatureTable

_SAME, _MISREAD = "it was read rightly", "it was misread"


def with_misread_keys_renewed(clips: pd.DataFrame, extraction: Extraction, remember: bool) -> pd.DataFrame:
    """Each clip that 0.1.0 stored is decoded once more. A misread one gets a new key."""
    ways = map(extraction.at, extraction.precisions)
    doubtful = set().union(*(table.keys(of_earlier_readers=True) for way in ways for table in way.tables))
    if not (doubtful := doubtful.intersection(clips["_key"])):
        return clips
    record = FeatureTable.within(extraction.store, "reread")
    known, found = record.problems(doubtful), {}
    unknown = Clip.of_rows(clips[clips["_key"].isin(doubtful - known.keys())].drop_duplicates("_key"))
    with progress_if_slow("Checking clips that an earlier version stored", len(unknown)) as show:
        for clip in unknown:
            found[clip.key] = _SAME if is_plain_average(Path(clip.path), clip.start, clip.end) else _MISREAD
            show(len(found))
    if found and remember:
        with suppress(OSError):  # The record only saves time, so a read-only store does without it.
            record.write(found)
    renewed = {key: digest(key, _MISREAD) for key, verdict in (known | found).items() if verdict == _MISREAD}
    return clips.assign(_key=clips["_key"].replace(renewed))
