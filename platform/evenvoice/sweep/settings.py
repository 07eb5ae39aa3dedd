"""The part of a search space that says which trials to run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainSerializer, PositiveFloat, PositiveInt

from evenvoice.codes.space import CodeSpace
from evenvoice.emotion.space import EmotionSpace
from evenvoice.settings import Settings
from evenvoice.sweep.distributions import Distribution

_USUAL_SAMPLES = 20


def _name_or_object(names: tuple[str, ...], kind: str, method: str) -> Callable[[Any], Any]:
    """Ray is slow to import, so an object of Tune's is known by one of its methods."""

    def checked(given: Any) -> Any:
        is_object = hasattr(given, method) and not isinstance(given, type)
        if given is None or is_object or given in names:
            return given
        raise ValueError("give " + "".join(f"{name}, or " for name in names) + f"from Python a Tune {kind}")

    return checked


def _name(given: Any) -> Any:
    return given if isinstance(given, str | None) else type(given).__name__


_Algorithm = AfterValidator(_name_or_object(("grid", "random", "optuna"), "Searcher", "suggest"))
_Scheduler = AfterValidator(_name_or_object(("asha",), "TrialScheduler", "choose_trial_to_run"))
_Callback = AfterValidator(_name_or_object((), "Callback", "on_trial_result"))


class SearchSettings(Settings):
    algorithm: Annotated[Any, _Algorithm, PlainSerializer(_name)] = None
    """By default `optuna` if the space has a distribution, and otherwise `grid`."""
    scheduler: Annotated[Any, _Scheduler, PlainSerializer(_name)] = None
    samples: PositiveInt | None = None
    """The draws for each variant or code, at each point of the grid that the lists span."""
    minutes: PositiveFloat | None = None
    """The variants and codes share them equally. A draw that has begun runs to its end."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    lambdas_per_pack: Annotated[int, Field(ge=1, le=100)] = 10
    """How many values a distribution of λ gives each draw."""
    callbacks: tuple[Annotated[Any, _Callback, PlainSerializer(_name)], ...] = ()

    @property
    def most_samples(self) -> float:
        return self.samples or (math.inf if self.minutes else _USUAL_SAMPLES)

    def method(self) -> list[Any]:
        """What decides the draws. A search with another budget goes on from the same history."""
        return [_name(self.algorithm or "optuna"), _name(self.scheduler), self.seed, self.lambdas_per_pack]

    def why_refused(self, drawn_keys: list[str], has_ray: bool) -> str | None:
        if drawn_keys and self.algorithm == "grid":
            return f"search.algorithm is grid, but {drawn_keys[0]} has a distribution; give it a list"
        if not drawn_keys and (self.algorithm not in (None, "grid") or self.samples):
            return (
                "search has nothing to draw, since lists stay grids. Give a key a distribution, such as "
                "{loguniform: [1.0e-4, 1.0e-2]} or {choice: [0.1, 0.3]}"
            )
        if not has_ray and (drawn_keys or self.scheduler or self.minutes or self.callbacks):
            return "ray=none runs only whole grids. Distributions and the keys of search need Ray Tune"
        return None


@dataclass(frozen=True, kw_only=True)
class SweepSettings:
    seeds: tuple[int, ...]
    emotion: EmotionSpace | None
    codes: CodeSpace | None
    search: SearchSettings = field(default_factory=SearchSettings)
    distributions: Mapping[str, Distribution] = field(default_factory=dict)
    """By key. In the sections above, such a key has the largest value that can be drawn."""
