"""What the driver hears of its trials while they train, whether on Ray or in its own process."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Self

from evenvoice.results.folder import Trial

Figures = dict[str, float]


@dataclass(frozen=True)
class Epoch:
    """The figures of a pack's members after one epoch. A member that had stopped before it has none."""

    number: int
    """From 1."""
    figures: dict[str, Figures]
    """By trial key: the validation figures and the training loss. No test figure exists yet."""
    is_last: bool = False

    def of(self, keys: Container[str]) -> Self:
        return replace(self, figures={key: own for key, own in self.figures.items() if key in keys})


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Listener:
    """These are called in the loop that drives training, so each must return at once and raise nothing.

    A pack that runs again, as after a crash, starts again and repeats its epochs from the first.
    """

    on_start: Callable[[list[Trial]], None] = _ignore
    """A worker has taken up these unfinished trials."""
    on_epoch: Callable[[Epoch], None] = _ignore
    on_stop: Callable[[list[Trial]], None] = _ignore
    """A search's scheduler has stopped these trials for good. `on_end` follows."""
    on_end: Callable[[list[Trial]], None] = _ignore
    """A pack has left its worker. Those of its trials that finished are in the run folder."""
