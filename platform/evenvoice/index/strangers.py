"""How high people who are not enrolled score. This sets the threshold of "unknown", and ends a probe."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evenvoice.errors import UserError
from evenvoice.index.arrays import Layout

_MOST_KEPT = 50_000
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Strangers:
    """A row a stranger's clip. It holds scores only, and nothing of the voice."""

    LAYOUT: ClassVar[Layout] = [(kind, (None,)) for kind in (np.float32, np.float32, np.int64, np.float64)]

    code_scores: np.ndarray
    """The clip's best score against the codes."""
    final_scores: np.ndarray
    """The same after rescoring."""
    gallery_sizes: np.ndarray
    """The number of entries that it was compared with."""
    voice_shares: np.ndarray
    """One over the number of its speaker's clips here."""

    @classmethod
    def none(cls) -> "Strangers":
        return cls(np.empty(0, np.float32), np.empty(0, np.float32), np.empty(0, np.int64), np.empty(0))

    @property
    def voices(self) -> int:
        return round(self.voice_shares.sum())

    def extended(self, newer: "Strangers") -> "Strangers":
        pairs = zip(vars(self).values(), vars(newer).values(), strict=True)
        return Strangers(*(np.concatenate(pair)[-_MOST_KEPT:] for pair in pairs))

    def threshold(self, false_alarms: float, gallery_size: int, stand_ins: bool) -> float:
        """The score that a new stranger's clip exceeds with at most this chance.

        A look-alike raises an alarm with clip after clip, so the evidence is counted in voices. Room is left
        for the new stranger to be one (conformal risk control: Angelopoulos and others, 2024). Among
        stand-ins a look-alike pair counts as two voices, so twice the room is left.
        """
        if not 0 < false_alarms < 1:
            raise UserError(f"The false-alarm rate is {false_alarms}. Give a share such as 0.01 for 1%.")
        voices, room = float(self.voice_shares @ self._exposure(gallery_size)), 1
        if stand_ins:  # A speaker who is enrolled anew is no new voice.
            voices, room = min(voices, gallery_size), 2
        allowed = false_alarms * (voices + 1) - room + _ROUNDING
        if allowed < 0:
            lowest = np.ceil(1e4 * room / (voices + 1) - _ROUNDING) / 1e4
            higher = f"Allow a rate of {lowest:g}, or run" if lowest < 1 else "Run"
            raise UserError(
                f"This index has met too few voices to promise a false-alarm rate of {false_alarms:g}. "
                f"{higher} `evenvoice index calibrate` with clips of {np.ceil(1 / false_alarms) - 1:.0f} "
                "or more people who are not enrolled."
            )
        order = np.argsort(-self.final_scores)
        passing = np.searchsorted(self.voice_shares[order[:-1]].cumsum(), allowed)
        # Where look-alikes have the most clips, the share of clips is the stricter limit.
        by_clips = self._exceeded_by(self.final_scores, false_alarms, gallery_size)
        return max(float(self.final_scores[order[passing]]), by_clips)

    def bar(self, share: float, gallery_size: int) -> float:
        """The code score that this share of strangers' clips exceed; infinite if too few are known."""
        return self._exceeded_by(self.code_scores, share, gallery_size)

    def _exceeded_by(self, scores: np.ndarray, share: float, gallery_size: int) -> float:
        # A new clip beats the j-th best of n with the chance j / (n + 1).
        place = min(int(share * (self._exposure(gallery_size).sum() + 1) + _ROUNDING), len(scores))
        return float(np.partition(scores, -place)[-place]) if place else np.inf

    def _exposure(self, gallery_size: int) -> np.ndarray:
        """A clip that met half of today's entries had half the chance of an alarm, so it counts as half."""
        return np.minimum((self.gallery_sizes + 1) / (gallery_size + 1), 1)
