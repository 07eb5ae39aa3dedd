"""Changed copies of some training clips, from which a model learns what says nothing about emotion.

An encoder's features depend on a clip's length and on how it was recorded. A head that has seen only short
clips misrates long ones, and one that has seen few rooms takes a room for a mood.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenvoice.corpora.splitting import seeded_keys
from evenvoice.encoders.windows import LONGEST_WINDOW
from evenvoice.extraction.conditions import condition
from evenvoice.store.digests import digest

# Some copies are like a recording's windows: hardly longer than their clip, and begun in mid-speech.
_WINDOW_SHARE, _WINDOW_TIMES, _LONG_TIMES = 0.4, (1, 1.25), (1.25, 8)
_SHARE, _FEWEST_COPIES, _MOST_COPIES = 0.1, 256, 1024
_MOST_PERTURBED, _CONDITIONS = 2048, 1024


class Repetition(NamedTuple):
    times: float
    phase: float
    """Where the copy begins, as a share of the clip."""

    def of(self, wave: np.ndarray) -> np.ndarray:
        """Repeat a clip, at most to the encoders' longest window, beyond which length has no effect."""
        samples = max(min(round(self.times * len(wave)), LONGEST_WINDOW), len(wave))
        return np.resize(np.roll(wave, -int(self.phase * len(wave))), samples)


def training_copies(train: pd.DataFrame, longer: bool, kinds: Collection[str]) -> pd.DataFrame:
    """Rows to extract: any longer copies, and then copies in recording conditions of these `kinds`.

    Each has its `_perturbation`, its own `_key`, its clip's key in `_source`, and `_is_longer`.
    They follow from the clips' content alone, so folds and later sweeps find most of them in the store.
    """
    clips = train[train["_problem"] == ""].drop_duplicates("_key")
    clips = clips.loc[seeded_keys(clips["_key"], 0).sort_values().index].assign(_source=pd.col("_key"))
    count = int(np.clip(_SHARE * len(clips), _FEWEST_COPIES, _MOST_COPIES))
    return pd.concat(
        [
            _longer_copies(clips.head(count if longer else 0)),
            _perturbed_copies(clips.head(_MOST_PERTURBED if kinds else 0), kinds),
        ],
        ignore_index=True,
    )


def _longer_copies(clips: pd.DataFrame) -> pd.DataFrame:
    repetitions = list(map(_repetition, clips["_key"]))
    return clips.assign(
        _is_longer=True,
        _perturbation=repetitions,
        _key=[digest(key, *own) for key, own in zip(clips["_key"], repetitions, strict=True)],
        _bytes=(clips["_bytes"] * [own.times for own in repetitions]).astype(int),
    )


def _perturbed_copies(clips: pd.DataFrame, kinds: Collection[str]) -> pd.DataFrame:
    conditions = [condition(int(key, 16) % _CONDITIONS, kinds) for key in clips["_key"]]
    keys = [digest(key, repr(own)) for key, own in zip(clips["_key"], conditions, strict=True)]
    return clips.assign(_is_longer=False, _perturbation=conditions, _key=keys)


def _repetition(key: str) -> Repetition:
    kind, size, phase, coin = np.random.default_rng(int(key, 16)).random(4).tolist()
    fewest, most = _WINDOW_TIMES if (is_window := kind < _WINDOW_SHARE) else _LONG_TIMES
    times = fewest * (most / fewest) ** size
    return Repetition(round(times, 2), round(phase, 2) if is_window or coin < 0.5 else 0.0)
