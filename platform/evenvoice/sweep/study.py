"""The search of one variant or code: what it may draw, what it has drawn, and how each draw fared.

Its history is a file for each draw. A searcher and a scheduler are rebuilt from it, so nothing is pickled.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from evenvoice.results.folder import SEARCH, RunFolder, Trial
from evenvoice.store.atomic import write_text
from evenvoice.store.digests import digest
from evenvoice.sweep.distributions import LAMBDAS, Distribution
from evenvoice.sweep.listener import Figures
from evenvoice.sweep.settings import SearchSettings
from evenvoice.sweep.standing import NO_SCORE

Pack = dict[Any, Trial]
"""Each trial, under its settings."""


class Draw(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal[1] = 1
    number: int
    suggested: dict[str, int | float | str]
    """What the searcher gave for each key."""
    lambdas: list[Any] = []
    scores: dict[int, float] = {}
    """By epoch."""
    accuracies: dict[int, float] = {}
    """By epoch, that of its most accurate member."""
    stopped: dict[str, Figures] = {}
    """By trial key, the last validation figures of the members that the scheduler stopped."""
    ended_at: float | None = None
    """How many seconds of the study's time had passed."""

    @property
    def score(self) -> float:
        return self.scores[max(self.scores)] if self.scores else NO_SCORE


@dataclass(eq=False)
class Study:
    """Draws go round the points of the grid that the lists span, and each point gets the same number."""

    name: str
    settings: SearchSettings
    distributions: dict[str, Distribution]
    """Only those that affect its trials."""
    packs_at: Callable[[Mapping[str, Any]], Sequence[Pack]]
    """Given a value for some of the keys, a pack for each point of the grid, on the first seed."""
    seconds: float = math.inf
    draws: list[Draw] = field(default_factory=list)
    packs: list[Pack] = field(default_factory=list)
    """One for each draw."""

    def __post_init__(self) -> None:
        self.examples = self.packs_at({})
        """The packs at the largest values that can be drawn."""
        keys = [trial.key for pack in self.examples for trial in pack.values()]
        written = {key: own.as_written() for key, own in self.distributions.items()}
        self.id = digest(keys, written, self.settings.method())[:16]
        self._known: set[str] = set()

    @property
    def searched(self) -> dict[str, Distribution]:
        """What the searcher draws. The λ of a pack are spread over their whole range instead."""
        return {key: own for key, own in self.distributions.items() if key != LAMBDAS}

    @property
    def budget(self) -> float:
        """The number of draws. It is infinite if only time limits them."""
        different = math.prod(own.size for own in self.distributions.values())
        return len(self.examples) * min(self.settings.most_samples, different)

    @property
    def epochs(self) -> int:
        return max(int(trial.params.get("epochs", 1)) for pack in self.examples for trial in pack.values())

    @property
    def ended(self) -> list[Draw]:
        return [draw for draw in self.draws if draw.ended_at is not None]

    @property
    def seconds_spent(self) -> float:
        return max((draw.ended_at or 0 for draw in self.draws), default=0)

    def point_of(self, number: int) -> int:
        return number % len(self.examples)

    def home(self, folder: RunFolder) -> Path:
        return folder.path / SEARCH / f"{self.name}-{self.id}"

    def resume(self, folder: RunFolder) -> None:
        """Take up the folder's history, as far as it is whole and within the budget."""
        with suppress(FileNotFoundError, ValidationError):
            while len(self.draws) < self.budget:
                draw = Draw.model_validate_json(self._file(folder, len(self.draws)).read_bytes())
                self._keep(draw, self._pack_of(draw))

    def may_draw(self, seconds_spent: float) -> bool:
        return len(self.draws) < self.budget and seconds_spent < self.seconds

    def add(self, folder: RunFolder, suggested: Mapping[str, Any], attempt: int) -> Pack:
        """Make the next draw. If the study has all of its trials already, nothing is added or returned."""
        number, lambdas = len(self.draws), []
        if LAMBDAS in self.distributions:
            seed = self.settings.seed, number, attempt
            lambdas = self.distributions[LAMBDAS].spread(self.settings.lambdas_per_pack, seed)
        draw = Draw(number=number, suggested=dict(suggested), lambdas=lambdas)
        if pack := self._pack_of(draw):
            # What follows a damaged record belongs to the draws that it led to.
            self._file(folder, number + 1).unlink(missing_ok=True)
            self.save(folder, draw)
            self._keep(draw, pack)
        return pack

    def save(self, folder: RunFolder, draw: Draw) -> None:
        write_text(self._file(folder, draw.number), draw.model_dump_json())

    def unstopped(self, draw: Draw) -> Pack:
        return {one: trial for one, trial in self.packs[draw.number].items() if trial.key not in draw.stopped}

    def has_work(self) -> bool:
        return len(self.ended) < len(self.draws) or self.may_draw(self.seconds_spent)

    def best_known(self) -> dict[int, float]:
        """For each epoch, the best accuracy that any draw had by then."""
        best = {0: NO_SCORE}
        for epoch in range(1, self.epochs + 1):
            reached = (draw.accuracies.get(epoch, NO_SCORE) for draw in self.draws)
            best[epoch] = max([best[epoch - 1], *reached])
        return best

    def _pack_of(self, draw: Draw) -> Pack:
        values = {key: own.value_of(draw.suggested[key]) for key, own in self.searched.items()}
        pack = self.packs_at(values | ({LAMBDAS: draw.lambdas} if draw.lambdas else {}))
        members = pack[self.point_of(draw.number)].items()
        return {settings: trial for settings, trial in members if trial.key not in self._known}

    def _keep(self, draw: Draw, pack: Pack) -> None:
        self.draws.append(draw)
        self.packs.append(pack)
        self._known.update(trial.key for trial in pack.values())

    def _file(self, folder: RunFolder, number: int) -> Path:
        return self.home(folder) / f"draw-{number}.json"
