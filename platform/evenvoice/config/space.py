"""The search space, which is checked before any work starts, and the parts of it that the stages get."""

import difflib
import os
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from evenvoice.clustering.pseudo_speakers import ClusterSettings
from evenvoice.codes.space import CodeSpace, count_trials
from evenvoice.config.distributions import distributions_in, probed, with_values
from evenvoice.config.reading import Overrides, read_sections
from evenvoice.dataset.settings import CorpusSettings, DataSettings
from evenvoice.emotion.space import EmotionSpace
from evenvoice.encoders.settings import FRAME_STATISTICS, EncoderSettings
from evenvoice.errors import UserError
from evenvoice.plugins import load_plugins, plugin_names
from evenvoice.runtime.settings import RaySettings
from evenvoice.settings import AbsolutePath, Grid, Settings
from evenvoice.sweep.distributions import LAMBDAS, LAYERS, Distribution
from evenvoice.sweep.settings import SearchSettings, SweepSettings

MOST_TRIALS = 100_000
_TUNED_LAYERS = "emotion.head_options.tuned_layers"


def _default_store() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "evenvoice"


class StoreSettings(Settings):
    path: AbsolutePath = Field(default_factory=_default_store)


Plugins = Annotated[tuple[str, ...], BeforeValidator(plugin_names)]


class _PluginKey(BaseModel):
    plugins: Plugins = ()


class Space(Settings):
    plugins: Plugins = ()
    """Files or modules that register the user's own methods."""
    data: DataSettings = DataSettings()
    encoder: EncoderSettings = EncoderSettings()
    store: StoreSettings = Field(default_factory=StoreSettings)
    ray: RaySettings | None = RaySettings()
    """None runs everything in the command's own process."""
    seeds: Grid[Annotated[int, Field(ge=0, lt=2**32)]] = (0,)
    clustering: ClusterSettings = ClusterSettings()
    emotion: EmotionSpace | None = None
    codes: CodeSpace | None = None
    search: SearchSettings = SearchSettings()
    _distributions: dict[str, Distribution] = PrivateAttr(default_factory=dict)
    """By key. In its section, such a key has a value that stands in for the draws."""

    @property
    def corpus_settings(self) -> CorpusSettings:
        return CorpusSettings(
            data=self.data,
            encoder=self.encoder,
            clustering=self.clustering,
            store=self.store.path,
            needs_labels=self.emotion is not None,
            frame_sets=self.emotion.frame_sets if self.emotion and self.emotion.needs_frames else None,
            tunes_encoder=bool(self.emotion and self.emotion.tunes_encoder),
            needs_copies=bool(self.emotion and self.emotion.length_penalty),
            perturbations=self.emotion.needed_perturbations if self.emotion else (),
        )

    @property
    def sweep_settings(self) -> SweepSettings:
        return SweepSettings(
            seeds=self.seeds,
            emotion=self.emotion,
            codes=self.codes,
            search=self.search,
            distributions=self._distributions,
        )

    def for_fold(self, name: str) -> Self:
        return self.model_copy(update={"data": self.data.model_copy(update={"fold": name})})

    def most_trials(self) -> int:
        """The trials of one fold, counted without making them. The data may leave some out."""
        drawn, emotion = self._distributions, self.emotion
        if emotion and LAMBDAS in drawn:
            emotion = emotion.model_copy(update={"lambdas": (1,) * self.search.lambdas_per_pack})
        layer_sets = 1 if LAYERS in drawn else len(self.encoder.layers)
        counts = {
            ("emotion", LAYERS): emotion.count_trials(layer_sets) if emotion else 0,
            ("codes",): count_trials(self.codes) if self.codes else 0,
        }
        # Each draw but the winner has one seed.
        losers = self.search.samples - 1 if self.search.samples else 0
        return sum(
            count * (len(self.seeds) + losers * any(key.startswith(keys) for key in drawn))
            for keys, count in counts.items()
        )

    def require_few_trials(self, folds: int) -> None:
        if (trials := folds * self.most_trials()) > MOST_TRIALS:
            raise UserError(
                f"The search space has {trials:,} trials{f' in its {folds} folds' * (folds > 1)}, and the "
                f"limit is {MOST_TRIALS:,}. Every combination of its lists and seeds is a trial: "
                f"shorten the lists{', or lower search.samples' * bool(self._distributions)}."
            )

    @model_serializer(mode="wrap")
    def _as_written(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return with_values(dump(self), {key: own.as_written() for key, own in self._distributions.items()})

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if not self.emotion and not self.codes:
            raise ValueError("there is nothing to run: add an `emotion` or a `codes` section")
        if not self.data.manifest and not self.data.speaker_embeddings:
            raise ValueError("no data is named: add data.manifest=FILE or data.speaker_embeddings=FILE")
        if not self.data.manifest and not self.codes:
            raise ValueError("`emotion` needs labels and audio: add data.manifest=FILE")
        if self.emotion and self.emotion.needs_frames and self.encoder.keep == "pooled":
            raise ValueError(
                f"encoder.keep is pooled, but emotion.head is {self.emotion.head}, which needs frames"
            )
        if self.emotion and self.emotion.robustness_clips and self.data.features:
            raise ValueError("emotion.robustness_clips changes audio, which data.features does not read")
        if self.encoder.speaker == FRAME_STATISTICS and not self.encoder.frames:
            raise ValueError(f"encoder.speaker is {FRAME_STATISTICS}, but encoder.frames is none")
        return self


def load_space(source: str | Path, *overrides: Overrides) -> Space:
    """Read a search space with its overrides, load its plug-ins, and check it."""
    content = read_sections(source, *overrides)
    distributions = distributions_in(content, source)
    try:
        # The other sections may name the plug-ins' methods.
        load_plugins(_PluginKey.model_validate(content).plugins)
        for probe in probed(content, distributions):
            space = Space.model_validate(probe)
    except ValidationError as error:
        raise UserError("\n".join([f"In the search space {source}:", *_faults(error)])) from error
    space._distributions = distributions
    if space.emotion and space.emotion.tunes_encoder and _TUNED_LAYERS in distributions:
        raise UserError(
            f"In the search space {source}:\n  {_TUNED_LAYERS}: it decides which frames are extracted, "
            "so it takes a list and no distribution"
        )
    if reason := space.search.why_refused(list(distributions), has_ray=space.ray is not None):
        raise UserError(f"In the search space {source}:\n  {reason}")
    space.require_few_trials(folds=1)
    return space


def _faults(error: ValidationError) -> list[str]:
    lines: dict[str, str] = {}
    for fault in error.errors():
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            close = difflib.get_close_matches(key, _all_keys(), n=1, cutoff=0.5)
            message = f"no such key. Did you mean {close[0]}?" if close else "no such key"
            if close == [key]:
                message = "in a file, write the part after the dot indented under its section"
        elif not isinstance(fault["input"], dict):
            message += f" (given: {fault['input']!r})"
        lines.setdefault(key, f"  {key}: {message}" if key else f"  {message}")
    return list(lines.values())


def _all_keys() -> list[str]:
    keys = list(Space.model_fields)
    for section, field in Space.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            keys += [f"{section}.{name}" for name in getattr(kind, "model_fields", ())]
    return keys
