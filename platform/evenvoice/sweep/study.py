"""The search of one variant or code: what it may draw, what it has drawn, and how each draw fared.

Its history is a file for each draw. A searcher and a scheduler are rebuilt from it, so nothing is pickled.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from evenvoice.results.folder import SEARCH, RunFolder, Trial
from evenvoice.store.atomic import write_text
from evenvoice.store.digests import digest
from evenvoice.sweep.distributions import LAMBDAS, Distribution
from evenvoice.sweep.listener import Figures
from evenvoice.sweep.settings import SearchSettings
from evenvoice.sweep.standing import NO_SCORE, Point, judge, share_of

Pack = dict[Any, Trial]
"""Each trial, under its settings."""


class Draw(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal[1] = 1
    number: int
    suggested: dict[str, int | float | str]
    """What the searcher gave for each key."""
    lambdas: list[Any] = []
    points: dict[int, list[Point]] = {}
    """By epoch, its members' accuracy and discrimination."""
    stopped: dict[str, Figures] = {}
    """By trial key, the last validation figures of the members that the scheduler stopped."""
    ended_at: float | None = None
    """How many seconds of the study's time had passed."""
    has_failed: bool = False
    is_last: bool = False
    """Whether no other settings were left to draw after it."""

    def note(self, epoch: int, points: Sequence[Point]) -> None:
        """An epoch may be reported again, as by the halves of a pack that was split."""
        if points:
            self.points[epoch] = sorted({*self.points.get(epoch, ()), *points})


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
        self._share = share_of(next(iter(self.examples[0].values())))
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
        is_exhausted = bool(self.draws) and self.draws[-1].is_last
        return len(self.draws) < self.budget and seconds_spent < self.seconds and not is_exhausted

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
        best = [NO_SCORE] * (self.epochs + 1)
        for draw in self.draws:
            for epoch, points in draw.points.items():
                best[epoch] = max(best[epoch], max(points)[0])
        return dict(enumerate(accumulate(best, max)))

    def curves(self) -> list[dict[int, float]]:
        """Each draw's score by epoch, judged by all that is known now. So no draw gains by its turn."""
        best = self.best_known()
        return [{at: self.score_at(draw, at, best[at]) for at in sorted(draw.points)} for draw in self.draws]

    def scores(self) -> list[float]:
        """Each draw's score at its last epoch, beside the best accuracy of any epoch."""
        best = max(self.best_known().values())
        return [
            NO_SCORE if draw.has_failed else self.score_at(draw, max(draw.points, default=0), best)
            for draw in self.draws
        ]

    def score_at(self, draw: Draw, epoch: int, best_known: float) -> float:
        return judge(draw.points[epoch], best_known, self._share)[0] if epoch in draw.points else NO_SCORE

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
