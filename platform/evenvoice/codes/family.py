"""What a sweep asks of a code: which trials it has, how one is fitted, and how its bundle is read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from evenvoice.codes.protocol import RetrievalTask
from evenvoice.codes.scoring import Scorer

if TYPE_CHECKING:
    import torch

    from evenvoice.codes.space import CodeSpace, CodeTrial

type Packing = Literal["with_others", "by_method", "by_model"]


@dataclass(frozen=True, eq=False)
class Training:
    """All that a code may learn from. It holds no validation or test clip."""

    embeddings: np.ndarray
    """Each was scaled to unit length, and then had the mean of them all subtracted."""
    speakers: np.ndarray
    """Empty text stands for an unknown speaker."""
    device: "torch.device"
    on_epoch: Callable[[int, np.ndarray], None] | None = None
    """A linear code that trains in epochs shows its encoder to this now and then, for a scheduler."""
    _shared: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def shared[Shared](self, fit: Callable[..., Shared], *settings: Hashable) -> Shared:
        """The result of `fit(self, *settings)`, which is computed once for all the trials of a pack."""
        if (key := (fit, *settings)) not in self._shared:
            self._shared[key] = fit(self, *settings)
        return self._shared[key]


@dataclass(frozen=True, eq=False)
class Fitted:
    """One trial's code, ready to be scored."""

    scorer: Scorer
    stored_bytes: int
    """The size of one speaker's code."""
    weights: dict[str, np.ndarray] | None = None
    """What `CodeFamily.restore` needs. None means that the trial has no bundle."""
    curves: Callable[[RetrievalTask], dict[str, list[float]]] = lambda _: {}
    """Gives the trial's curves, for which it may use the test task."""
    notes: Sequence[str] = ()


class RestoredCode(Protocol):
    """A code that was read from a bundle. It takes embeddings that are centred like those of `Training`."""

    def encode(self, centred: np.ndarray) -> np.ndarray: ...

    def scores(self, centred: np.ndarray, codes: np.ndarray) -> np.ndarray: ...


class Widths(NamedTuple):
    """The widths that one fitted model serves."""

    scored: Sequence[int]
    trained: int | None = None
    """This becomes the trials' `train_bits`."""


class CodeFamily(ABC):
    """One method at all its widths and settings. Each module in `methods/` registers a subclass.

    Unlike a user's plain class, a family can sweep settings of its own and share a model among widths.
    """

    order: ClassVar[int] = 100
    """Its place among the built-in methods."""
    is_default: ClassVar[bool] = True
    """Whether it is in the default of `codes.methods`. Those that take minutes to train are not."""
    stores: ClassVar[Literal["floats", "signs", "bytes", "anything"]]
    """Floats and signs are compared with a query that is coded in the same way, and bytes are decoded."""
    packing: ClassVar[Packing] = "by_method"
    """Which trials run as one task. All methods that are quick to fit share a task."""
    is_cut_from_longest: ClassVar[bool] = False
    """Whether a short code's bundle needs the weights of the trial whose `bits` are its `train_bits`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def widths(self, space: "CodeSpace", dimension: int) -> Iterable[Widths]:
        """The models to fit for each combination of `grid`. By default there is one for each width."""
        return [Widths([bits], bits) for bits in space.bits]

    def grid(self, space: "CodeSpace") -> Mapping[str, Sequence[float]]:
        """The other fields of `CodeTrial` that affect this method, each with the values to try."""
        return {}

    def why_refused(self, space: "CodeSpace") -> str | None:
        """Why the space contradicts itself for this method, if it does."""
        return None

    def why_left_out(self, space: "CodeSpace") -> str | None:
        """Why this method has no trial in the space, if it has none."""
        return None

    def cost(self, trial: "CodeTrial") -> float:
        """Rough CPU seconds on 4,000 clips of 192 dimensions. The dearest packs start first."""
        return 5

    @abstractmethod
    def fit(self, trial: "CodeTrial", training: Training) -> Fitted:
        """The result must not depend on which other trials have used `training`."""

    def restore(self, weights: Mapping[str, np.ndarray], bits: int, seed: int) -> RestoredCode:
        """A family that gives weights when it is fitted reads them back here."""
        raise NotImplementedError(f"The code {self.name} has no bundles.")
