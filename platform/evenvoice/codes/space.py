"""The `codes` section of a search space, and the trials that it stands for."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from evenvoice import register
from evenvoice.codes.family import CodeFamily, Widths
from evenvoice.codes.plain import PlainFamily
from evenvoice.settings import Grid, Settings

PAPER_WIDTHS = (20, 40, 80, 120, 160, 256)


def family_of(name: str) -> CodeFamily:
    """The registered code of this name. A plain class is wrapped, so that all are used alike."""
    definition = register.code[name].load()
    if isinstance(definition, type) and issubclass(definition, CodeFamily):
        return definition(name)
    return PlainFamily(name, definition)


def built_in_methods() -> tuple[str, ...]:
    return tuple(sorted(register.code.built_in(), key=lambda name: family_of(name).order))


def default_methods() -> tuple[str, ...]:
    return tuple(name for name in built_in_methods() if family_of(name).is_default)


class CodeSpace(Settings):
    methods: Grid[Annotated[str, AfterValidator(register.code.require)]] = Field(
        default_factory=default_methods
    )
    bits: Grid[PositiveInt] = PAPER_WIDTHS
    """The widths that are scored."""
    train_bits: Grid[PositiveInt] = PAPER_WIDTHS
    """The widths at which obAE is trained. Each model is scored at every width that fits in it."""
    epochs: PositiveInt = 400
    batch_size: PositiveInt = 1024
    learning_rate: Grid[PositiveFloat] = (0.01,)
    rate_decay: Annotated[float, Field(gt=0, le=1)] = 0.9
    """What the learning rate is multiplied by every `rate_decay_epochs`."""
    rate_decay_epochs: PositiveInt = 5
    weight_decay: Grid[NonNegativeFloat] = (0.0,)
    """The authors' 0.004 ruins the codes of inputs with unit variance."""
    temperature: Grid[PositiveFloat] = (0.1,)
    """How soft obAE's bits are in training."""
    opq_block_bits: Grid[Annotated[int, Field(ge=1, le=8)]] = (4, 8)
    """The bits of each of OPQ's blocks. Where they do not divide a width, the nearest number that does."""
    opq_axes_per_bit: Grid[PositiveFloat] = (0.75, 1.0)
    """How many principal axes OPQ keeps."""
    stage_bits: Grid[Annotated[int, Field(ge=1, le=8)]] = (4, 8)
    """The bits of each codebook in `rq` and `lsq`, or the nearest number that divides a width."""

    @model_validator(mode="after")
    def _methods_can_run(self) -> Self:
        for family in map(family_of, self.methods):
            if reason := family.why_refused(self):
                raise ValueError(reason)
        if len(reasons := self.left_out()) == len(self.methods):
            raise ValueError(reasons[0])
        return self

    def left_out(self) -> list[str]:
        """The reason for each method that is asked for and has no trial."""
        return [reason for name in self.methods if (reason := family_of(name).why_left_out(self))]


class CodeTrial(Settings):
    """One row of trials.csv. A setting that does not affect it is None."""

    method: str
    bits: PositiveInt
    train_bits: PositiveInt | None = None
    seed: int
    epochs: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    rate_decay: PositiveFloat | None = None
    rate_decay_epochs: PositiveInt | None = None
    weight_decay: NonNegativeFloat | None = None
    temperature: PositiveFloat | None = None
    opq_block_bits: PositiveInt | None = None
    opq_axes_per_bit: PositiveFloat | None = None
    stage_bits: PositiveInt | None = None

    @property
    def versions(self) -> dict[str, int | str]:
        return {self.method: register.code[self.method].version}

    def params(self) -> dict[str, str | int | float]:
        return self.model_dump(exclude_none=True)

    @property
    def cost(self) -> float:
        """Rough CPU seconds on 4,000 clips of 192 dimensions. A pack costs as much as its dearest trial."""
        return family_of(self.method).cost(self)


def count_trials(space: CodeSpace) -> int:
    """How many trials one seed has, counted without making them. The dimension does not affect it."""
    return sum(
        math.prod(map(len, family.grid(space).values()))
        * sum(len(widths.scored) for widths in family.widths(space, dimension=1))
        for family in map(family_of, space.methods)
    )


def plan_packs(space: CodeSpace, seeds: Sequence[int], dimension: int) -> list[list[CodeTrial]]:
    """Every trial of the space. Those in one list share a trained model, or are quick to fit."""
    packs: list[list[CodeTrial]] = []
    for seed in dict.fromkeys(seeds):
        quick: list[CodeTrial] = []
        packs.append(quick)
        for family in map(family_of, space.methods):
            grid, models = family.grid(space), list(family.widths(space, dimension))
            shared = {"method": family.name, "seed": seed}
            settings = [shared | dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
            if family.packing == "by_model":
                packs += [_trials(widths, own) for widths in models for own in settings]
                continue
            trials = [trial for own in settings for widths in models for trial in _trials(widths, own)]
            if family.packing == "with_others":
                quick += trials
            else:
                packs.append(trials)
    return [pack for pack in packs if pack]


def _trials(widths: Widths, settings: dict[str, object]) -> list[CodeTrial]:
    return [
        CodeTrial.model_validate(settings | {"bits": bits, "train_bits": widths.trained})
        for bits in widths.scored
    ]
