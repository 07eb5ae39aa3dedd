"""How high people who are not enrolled score. This sets the threshold of "unknown", and ends a probe."""

from dataclasses import dataclass

import numpy as np

from evenvoice.errors import UserError

_MOST_KEPT = 50_000


@dataclass(frozen=True, eq=False)
class Strangers:
    """A row a stranger's clip. It holds scores only, and nothing of the voice."""

    code_scores: np.ndarray
    """The clip's best score against the codes."""
    final_scores: np.ndarray
    """The same after rescoring."""
    gallery_sizes: np.ndarray
    """The number of entries that it was compared with."""

    @classmethod
    def none(cls) -> "Strangers":
        return cls(np.empty(0, np.float32), np.empty(0, np.float32), np.empty(0, np.int64))

    def extended(self, newer: "Strangers") -> "Strangers":
        pairs = zip(vars(self).values(), vars(newer).values(), strict=True)
        return Strangers(*(np.concatenate(pair)[-_MOST_KEPT:] for pair in pairs))

    def threshold(self, false_alarms: float, gallery_size: int) -> float:
        """The score that at most this share of strangers exceed, in a gallery of this size."""
        if not 0 < false_alarms < 1:
            raise UserError(f"The false-alarm rate is {false_alarms}. Give a share such as 0.01 for 1%.")
        threshold = self._exceeded_by(self.final_scores, false_alarms, gallery_size)
        if np.isinf(threshold):
            raise UserError(
                f"A false-alarm rate of {false_alarms:g} needs {np.ceil(1 / false_alarms) - 1:.0f} "
                f"calibration clips, and this index has {self._worth(gallery_size):.0f}. Allow a higher "
                "rate, or run `evenvoice index calibrate` with more clips of people who are not enrolled."
            )
        return threshold

    def bar(self, share: float, gallery_size: int) -> float:
        """The code score that this share of strangers exceed; infinite if too few are known."""
        return self._exceeded_by(self.code_scores, share, gallery_size)

    def _exceeded_by(self, scores: np.ndarray, share: float, gallery_size: int) -> float:
        # A new stranger beats the j-th best of n with the chance j / (n + 1).
        place = min(int(share * (self._worth(gallery_size) + 1) + 1e-9), len(scores))
        return float(np.partition(scores, -place)[-place]) if place else np.inf

    def _worth(self, gallery_size: int) -> float:
        """A clip that met half of today's entries had half the chance of an alarm, so it counts as half."""
        return float(np.minimum((self.gallery_sizes + 1) / (gallery_size + 1), 1).sum())
