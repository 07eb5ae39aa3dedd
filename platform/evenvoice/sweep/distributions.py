"""A distribution in a search space, such as `{loguniform: [1.0e-4, 1.0e-2]}`. The kinds are Ray Tune's."""

import json
import math
from dataclasses import dataclass
from types import GenericAlias
from typing import Any, Self

import numpy as np
from pydantic import FiniteFloat, TypeAdapter, ValidationError

KINDS = ("uniform", "loguniform", "quniform", "randint", "lograndint", "qrandint", "choice")
LAMBDAS, LAYERS = "emotion.lambdas", "encoder.layers"


@dataclass(frozen=True)
class Distribution:
    kind: str
    arguments: tuple[Any, ...]
    """The choices, or the two bounds and for a `q` kind the step. `randint` never draws its upper bound."""

    @classmethod
    def read(cls, kind: str, given: object) -> Self:
        """Raises ValueError, with what is wrong."""
        if kind == "choice":
            if not isinstance(given, list | tuple) or not given:
                raise ValueError("choice takes a list of one or more values")
            return cls(kind, tuple({_label(value): value for value in given}.values()))
        number, words = (int, "whole numbers") if "int" in kind else (FiniteFloat, "numbers")
        names = ["low", "high", *["step"] * kind.startswith("q")]
        shape: Any = GenericAlias(tuple, (number,) * len(names))
        try:
            low, high, *step = TypeAdapter[Any](shape).validate_python(given)
        except ValidationError:
            raise ValueError(f"{kind} takes the {words} [{', '.join(names)}] (given: {given!r})") from None
        if low >= high:
            raise ValueError(f"{kind} takes the lower bound first, and then a higher one (given: {given!r})")
        if low <= 0 and kind.startswith("log"):
            raise ValueError(f"{kind} needs bounds above 0 (given: {given!r})")
        if step and not (step[0] > 0 and all(_is_whole(bound / step[0]) for bound in (low, high))):
            raise ValueError(f"{kind} needs bounds that are multiples of a positive step (given: {given!r})")
        return cls(kind, (low, high, *step))

    @property
    def labels(self) -> list[Any]:
        """The choices as a searcher sees them. It takes no lists, so those are text."""
        return list(map(_label, self.arguments))

    @property
    def size(self) -> float:
        """How many values it can give."""
        if self.kind == "choice":
            return len(self.arguments)
        low, high, *step = self.arguments
        return round((high - low) / step[0]) + 1 if step else high - low if "int" in self.kind else math.inf

    def probes(self) -> list[Any]:
        """If a key takes these values, it takes all that can be drawn. Of numbers, the largest is last."""
        if self.kind != "choice":
            return [self.at(share) for share in (0, 1 / math.pi, 1 / math.e, 1)]
        are_numbers = all(isinstance(value, int | float) for value in self.arguments)
        return sorted(self.arguments) if are_numbers else list(self.arguments)

    def at(self, share: float) -> Any:
        """The value below which this share of the draws lies."""
        if self.kind == "choice" or self.kind.startswith("q"):
            place = min(int(share * self.size), int(self.size) - 1)
            if self.kind == "choice":
                return self.arguments[place]
            return self.value_of(self.arguments[0] + place * self.arguments[2])
        low, high = self.arguments
        value = low * (high / low) ** share if self.kind.startswith("log") else low + share * (high - low)
        return self.value_of(min(int(value), high - 1) if "int" in self.kind else value)

    def spread(self, count: int, seed: tuple[int, ...]) -> list[Any]:
        """One draw from each of `count` equally likely stretches, so that together they cover the range."""
        shares = (np.arange(count) + np.random.default_rng(seed).random(count)) / count
        return list(dict.fromkeys(self.at(float(share)) for share in shares))

    def value_of(self, suggested: Any) -> Any:
        """What a searcher's suggestion stands for. A real number is rounded, to be typed again."""
        if self.kind == "choice":
            return self.arguments[self.labels.index(suggested)]
        if "int" in self.kind:
            return round(suggested)
        low, high, *step = self.arguments
        digits = 12 if step else 3 + max(int(math.log10(max(abs(low), abs(high)) / (high - low))), 0)
        return min(max(float(f"{suggested:.{digits}g}"), low), high)

    def as_written(self) -> dict[str, list[Any]]:
        return {self.kind: list(self.arguments)}


def as_setting(key: str, value: Any) -> Any:
    """One drawn value as its key takes it. Where a value may be a list, that list must not read as a grid."""
    if key == LAYERS:
        return [value if isinstance(value, list | tuple) else [value]]
    return [value] if key.startswith("emotion.head_options.") else value


def _label(value: Any) -> Any:
    return value if type(value) in (int, float, str) else json.dumps(value, default=str)


def _is_whole(number: float) -> bool:
    return math.isclose(number, round(number), abs_tol=1e-9)
