"""The `emotion` section of a search space, and the trials that it stands for."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from evenvoice.settings import Grid, Precision, Settings

Variant = Literal["baseline", "fair_gender", "fair_speaker", "fair_cluster"]

GROUPING: dict[Variant, str | None] = {
    "baseline": None,
    "fair_gender": "gender",
    "fair_speaker": "speaker",
    "fair_cluster": "cluster",
}
"""The groups that each variant samples, penalises and is chosen by."""


class Recipe(Settings):
    """What all trials of a sweep have in common."""

    head: Literal["pooled", "gru_transformer"] = "pooled"
    optimiser: Literal["adamw", "adam"] = "adamw"
    epochs: PositiveInt = 25
    patience: PositiveInt = 20
    batch_size: Annotated[int, Field(ge=8)] = 128
    groups_per_batch: Annotated[int, Field(ge=2)] = 4
    min_group_clips: Annotated[int, Field(ge=2)] = 32
    ccc_share: Annotated[float, Field(gt=0, le=1)] = 0.9
    precision: Precision = "auto"


class EmotionTrial(Recipe):
    variant: Variant
    penalty: float = Field(serialization_alias="lambda")
    seed: int
    layers: tuple[int, ...]
    learning_rate: float
    weight_decay: float
    dropout: float

    def params(self) -> dict[str, str | int | float]:
        first = {"variant": self.variant, "lambda": self.penalty, "seed": self.seed}
        return first | self.model_dump(by_alias=True) | {"layers": "+".join(map(str, self.layers))}


class EmotionSpace(Recipe):
    variants: Grid[Variant] = tuple(GROUPING)
    lambdas: Grid[PositiveFloat] = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)
    learning_rate: Grid[PositiveFloat] = (1e-3,)
    weight_decay: Grid[NonNegativeFloat] = (0.01,)
    dropout: Grid[Annotated[float, Field(ge=0, lt=1)]] = (0.3,)

    def packs(
        self, variants: Iterable[Variant], layer_sets: Sequence[tuple[int, ...]], seeds: Sequence[int]
    ) -> list[list[EmotionTrial]]:
        """The trials, with those that differ only in λ together: they see the same batches."""
        recipe = self.model_dump(include=set(Recipe.model_fields))
        grid = product(variants, layer_sets, self.learning_rate, self.weight_decay, self.dropout, seeds)
        return [
            [
                EmotionTrial(
                    **recipe,
                    variant=variant,
                    penalty=penalty,
                    seed=seed,
                    layers=layers,
                    learning_rate=rate,
                    weight_decay=decay,
                    dropout=dropout,
                )
                for penalty in (self.lambdas if GROUPING[variant] else [0.0])
            ]
            for variant, layers, rate, decay, dropout, seed in grid
        ]
