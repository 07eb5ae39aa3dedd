"""The `emotion` section of a search space, and the trials that it stands for."""

import inspect
import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from evenvoice import register
from evenvoice.emotion.head_options import PREFIX, FinetunedOptions, Option, arguments_in, frame_layers
from evenvoice.emotion.variants import DEFAULT_VARIANTS, require_variant, variant_named
from evenvoice.metrics.discrimination import PAPER_MIN_CLIPS
from evenvoice.settings import Grid, Precision, Settings

Rate = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]
PerturbationKind = Literal["voice", "room", "noise", "microphone", "level"]

IDLE: dict[str, str | int | float] = {"length_penalty": 0, "loss": "ccc"}
"""The values at which a trial's parameters leave these settings out."""
_LISTS = "layers", "metrics", "perturbations"


class Recipe(Settings):
    """What all trials of a sweep have in common."""

    head: Annotated[str, AfterValidator(register.head.require)] = "pooled"
    loss: Annotated[str, AfterValidator(register.loss.require)] = "ccc"
    metrics: Grid[Annotated[str, AfterValidator(register.metric.require)]] | None = None
    """Figures to record beside the usual ones."""
    optimiser: Literal["adamw", "adam"] = "adamw"
    epochs: PositiveInt = 25
    patience: PositiveInt = 20
    averaging_epochs: NonNegativeFloat = 3.5
    """The model is a moving average of the weights over about this many epochs. 0 turns that off."""
    batch_size: Annotated[int, Field(ge=8)] = 128
    min_epoch_steps: PositiveInt = 25
    """An epoch goes through a small corpus several times. A few steps would leave the model half trained."""
    groups_per_batch: Annotated[int, Field(ge=2)] = 4
    min_group_clips: Annotated[int, Field(ge=2)] = PAPER_MIN_CLIPS
    """Unless it is given, a sweep lowers it for a corpus with few clips a speaker."""
    ccc_share: Annotated[float, Field(gt=0, le=1)] = 0.9
    precision: Precision = "auto"
    length_penalty: NonNegativeFloat = 1
    """How much it costs to rate a clip and its longer copy differently. 0 trains without such copies."""

    @property
    def is_pooled(self) -> bool:
        """Whether the head's rows are each clip's statistics, and not its frames."""
        return register.head[self.head].traits["pooled"]

    @property
    def needs_frames(self) -> bool:
        return not self.is_pooled or bool(register.head[self.head].traits["options"])

    @property
    def tunes_encoder(self) -> bool:
        return register.head[self.head].traits["options"] is FinetunedOptions


class EmotionTrial(Recipe):
    variant: str
    groups: str | None
    lambda_: float = Field(serialization_alias="lambda")
    seed: int
    layers: tuple[int, ...]
    learning_rate: float
    weight_decay: float
    dropout: float | None = None
    input_dropout: float | None = None
    head_options: tuple[tuple[str, int | float | str], ...] = ()
    perturbations: tuple[str, ...] | None = None

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        """The trial that has these `params`."""
        given = {"groups": None, "length_penalty": 0, "lambda_": params["lambda"]}
        given |= {name: value for name, value in params.items() if name in cls.model_fields}
        given |= {name: re.findall(r"[^+]+", params[name]) for name in _LISTS if name in params}
        options = [
            (name.removeprefix(PREFIX), one) for name, one in params.items() if name.startswith(PREFIX)
        ]
        return cls.model_validate(given | {"head_options": options})

    @property
    def frame_layers(self) -> tuple[int, ...]:
        return frame_layers(register.head[self.head], self.layers, arguments_in(self.params()))

    @property
    def trained_with(self) -> list[register.Method]:
        """The head, the loss and any penalty."""
        penalty = variant_named(self.variant, self.groups).penalty
        penalties = [register.penalty[penalty]] if penalty else []
        return [register.head[self.head], register.loss[self.loss], *penalties]

    @property
    def versions(self) -> dict[str, int | str]:
        """Those of all that the results depend on."""
        head, *others = *self.trained_with, *(register.metric[name] for name in self.metrics or ())
        versions = {self.head: head.version, self.variant: variant_named(self.variant).version}
        return versions | {f"{place} {one.name}": one.version for place, one in enumerate(others)}

    def params(self) -> dict[str, str | int | float]:
        """A setting that version 0.1.0 lacked is left out where it changes nothing, so that keys stay."""
        first: dict[str, str | int | float] = {
            "variant": self.variant,
            "lambda": self.lambda_,
            "seed": self.seed,
        }
        unused = {name for name, idle in IDLE.items() if getattr(self, name) == idle}
        rest = self.model_dump(by_alias=True, exclude_none=True, exclude={"head_options", *unused})
        lists = {name: "+".join(map(str, rest[name])) for name in _LISTS if name in rest}
        return first | rest | lists | {PREFIX + name: value for name, value in self.head_options}


class EmotionSpace(Recipe):
    variants: Grid[Annotated[str, AfterValidator(require_variant)]] = DEFAULT_VARIANTS
    lambdas: Grid[PositiveFloat] = (0.1, 0.25, 0.5, 1, 2, 4, 8)
    perturbations: Grid[PerturbationKind] = get_args(PerturbationKind)
    """For `robust`: the recording conditions that it learns to ignore, all in one model."""
    scales: Grid[Share] = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5)
    """For `shrunk`."""
    shares: Grid[Share] = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
    """The curve that the report draws for `calibrated`. Validation chooses no share above the largest."""
    fixed_share: Share | None = None
    """For `calibrated`: remove this share of every offset, whatever validation finds."""
    calibrate_by: Literal["clusters", "speakers"] = "clusters"
    """For `calibrated`: whether voices are told apart by their embeddings, or by the manifest's speakers."""
    robustness_clips: NonNegativeInt = 0
    """The size of the sample of test clips on which the chosen models' robustness is measured."""
    learning_rate: Grid[PositiveFloat] = (1e-3,)
    weight_decay: Grid[NonNegativeFloat] = (0.01,)
    dropout: Grid[Rate] = (0.3,)
    input_dropout: Grid[Rate] = (0.5,)
    """For the built-in heads that read statistics."""
    head_options: dict[str, Grid[Option]] = Field(default_factory=dict)
    """The head's own arguments. Each is swept like any other key."""

    @model_validator(mode="after")
    def _functions_take_their_arguments(self) -> Self:
        grouped = [register.metric[name] for name in self.metrics or ()]
        grouped += [register.penalty[name] for name in self.variants if name in register.penalty]
        shapes = [(register.loss[self.loss], ["predictions", "labels"])]
        for method, arguments in shapes + [(one, ["predictions", "labels", "groups"]) for one in grouped]:
            try:
                if not method.is_built_in:
                    inspect.signature(method.load()).bind(*arguments)
            except TypeError as error:
                raise ValueError(f"{method.name} must take the arguments {', '.join(arguments)}") from error
        return self

    @model_validator(mode="after")
    def _head_takes_its_options(self) -> Self:
        if options := (head := register.head[self.head]).traits["options"]:
            if unknown := self.head_options.keys() - options.model_fields.keys():
                known = ", ".join(options.model_fields)
                raise ValueError(f"the head {self.head} has no option {min(unknown)}, only: {known}")
            try:
                for given in self._option_samples():
                    self._completed(given)
            except ValidationError as error:
                fault = error.errors()[0]
                raise ValueError(
                    f"head_options.{fault['loc'][0]}: {fault['msg']} (given: {fault['input']!r})"
                ) from error
            return self
        if head.traits["stacked"]:
            if self.head_options:
                raise ValueError(f"the head {self.head} takes no head_options")
            return self
        try:
            (signature := inspect.signature(head.load())).bind(1, 1, **self.head_options)
        except TypeError as error:
            raise ValueError(f"head_options do not fit the head {self.head}{signature}: {error}") from error
        for name in self.model_fields_set & {"dropout", "input_dropout"}:
            if len(getattr(self, name)) > 1 and name not in self._option_grids():
                raise ValueError(f"the head {self.head} has no argument {name} to sweep")
        return self

    def _grids(self) -> dict[str, Sequence[Any]]:
        """The values of each setting that all variants sweep."""
        grids: dict[str, Sequence[Any]] = {
            "learning_rate": self.learning_rate,
            "weight_decay": self.weight_decay,
        }
        if register.head[self.head].traits["stacked"]:
            grids |= {
                "dropout": self.dropout,
                "input_dropout": self.input_dropout if self.is_pooled else [None],
            }
        own = self.head_options if register.head[self.head].traits["stacked"] else self._option_grids()
        return grids | {PREFIX + name: values for name, values in own.items()}

    def _completed(self, given: dict[str, Any]) -> dict[str, Any]:
        """A trial records all of a built-in head's options, so that a saved model needs no default."""
        if options := register.head[self.head].traits["options"]:
            return options(**given).completed(min(self.epochs, self.patience + 1)).model_dump()
        return given

    def _option_samples(self) -> list[dict[str, Any]]:
        """Some combinations of the head's options, among which is every value of each."""
        first = {name: values[0] for name, values in self.head_options.items()}
        return [first, *(first | {name: one} for name, values in self.head_options.items() for one in values)]

    def frame_sets(self, layers: tuple[int, ...]) -> list[tuple[int, ...]]:
        """The sets of layers whose frames the trials on `layers` read."""
        return [frame_layers(register.head[self.head], layers, own) for own in self._option_samples()]

    def _option_grids(self) -> dict[str, Sequence[Any]]:
        """A user's head gets `dropout` and `input_dropout` if they are given and it has such arguments."""
        taken = inspect.signature(register.head[self.head].load()).parameters
        given = [
            name for name in ("dropout", "input_dropout") if name in self.model_fields_set & taken.keys()
        ]
        return {name: getattr(self, name) for name in given} | dict(sorted(self.head_options.items()))

    @property
    def needed_perturbations(self) -> tuple[str, ...]:
        is_needed = any(variant_named(name).perturbs for name in self.variants)
        return tuple(sorted(self.perturbations)) if is_needed else ()

    def count_trials(self, layer_sets: int) -> int:
        """The trials of one seed, counted without making them."""
        trained = [variant for variant in map(variant_named, self.variants) if not variant.is_adjustment]
        members = sum(len(self.lambdas) if variant.has_lambda else 1 for variant in trained)
        settings = layer_sets * math.prod(map(len, self._grids().values()))
        return members * settings + self.count_adjustments(self.variants)

    @model_validator(mode="after")
    def _adjustments_have_a_baseline(self) -> Self:
        for variant in self.variants:
            if variant_named(variant).is_adjustment and "baseline" not in self.variants:
                raise ValueError(f"{variant} adjusts the baseline's predictions: add baseline to variants")
        return self

    def packs(
        self, groups: Mapping[str, str | None], layer_sets: Sequence[tuple[int, ...]], seeds: Sequence[int]
    ) -> list[list[EmotionTrial]]:
        """The trials to train, given each variant's groups. Those that differ only in λ are together."""
        recipe = self.model_dump(include=set(Recipe.model_fields))
        trained = [variant for variant in groups if not variant_named(variant).is_adjustment]
        grids: dict[str, Sequence[Any]] = {
            "variant": trained,
            "layers": layer_sets,
            **self._grids(),
            "seed": seeds,
        }
        packs = []
        for values in product(*grids.values()):
            settings, variant = recipe | dict(zip(grids, values, strict=True)), str(values[0])
            given = {key.removeprefix(PREFIX): settings.pop(key) for key in grids if key.startswith(PREFIX)}
            settings["head_options"] = list(self._completed(given).items())
            if variant_named(variant).perturbs:
                settings["perturbations"] = self.needed_perturbations
            lambdas = self.lambdas if variant_named(variant).has_lambda else [0.0]
            packs.append(
                [EmotionTrial(**settings, groups=groups[variant], lambda_=value) for value in lambdas]
            )
        return packs

    def count_adjustments(self, variants: Collection[str]) -> int:
        """The rows that one seed's baseline gives. What validation fits for `calibrated` is one of them."""
        return len(self.adjustments(variants)) + ("calibrated" in variants and self.fixed_share is None)

    def adjustments(self, variants: Collection[str]) -> list[tuple[str, str, float]]:
        """The variant, parameter and value of each adjustment of a baseline."""
        grids = {"shrunk": self.scales, "calibrated": sorted({0.0, self.fixed_share or 0.0, *self.shares})}
        return [
            (variant, variant_named(variant).parameter, float(value))
            for variant, values in grids.items()
            if variant in variants
            for value in values
        ]
