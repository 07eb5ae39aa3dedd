"""The kinds of copies that a trial learns to rate like their clips.

Each kind is used in two ways. The directions in which it moves the features are damped, and the change
in prediction between a clip and its copy is penalised.
"""

from typing import NamedTuple

import numpy as np

from evenvoice.emotion.data import Split
from evenvoice.emotion.space import EmotionTrial


class Copies(NamedTuple):
    pairs: np.ndarray
    """A row a copy: the places of its clip and of itself in the features."""
    weight: float | None
    """Of the change in prediction, in the loss. None stands for each model's λ."""
    clips_a_pair: int
    """A batch holds one pair for this many of its clips."""
    directions: int
    """How many it adds to those that are damped."""


def copies_for(trial: EmotionTrial, train: Split) -> list[Copies]:
    kinds = [Copies(train.pairs, trial.length_penalty, 16, 32)] if trial.length_penalty else []
    kinds += [Copies(train.perturbed_pairs, None, 4, 128)] if trial.perturbations else []
    return [own for own in kinds if len(own.pairs)]
