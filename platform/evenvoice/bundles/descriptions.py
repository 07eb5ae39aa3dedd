"""What a selected trial needs beside its weights, gathered from its sweep."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from evenvoice import register
from evenvoice.bundles.calibration import training_axes
from evenvoice.bundles.format import (
    Bundle,
    Calibration,
    CodeBundle,
    CodePlugin,
    EmotionBundle,
    Lengths,
    Shrinking,
    SpeakerSource,
)
from evenvoice.bundles.lengths import trained_lengths
from evenvoice.codes.plain import BLANK_CODE
from evenvoice.codes.space import family_of
from evenvoice.dataset.corpus import Corpus
from evenvoice.emotion.shrinking import centre_of
from evenvoice.emotion.variants import variant_named
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.windows import LONGEST_WINDOW, SAMPLE_RATE
from evenvoice.results.cross_validation import FinalModels
from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.sweep.adjustments import CALIBRATE_BY, error_sizes_in, removal_of


class Describer:
    def __init__(self, folder: RunFolder, sweep: Sweep, corpus: Corpus, final: FinalModels | None) -> None:
        self._folder, self._sweep, self._settings = folder, sweep, corpus.settings
        self._corpus, self._extraction = corpus, corpus.extraction
        self._final, models = final, (final.sweep if final else sweep).chosen("emotion")
        self._chosen = {(trial.name, trial.params["seed"]): trial for trial in models}

    @cached_property
    def clips(self) -> pd.DataFrame | None:
        """Those of the emotion models."""
        if self._final:
            return self._final.clips
        return self._folder.read_clips() if self._chosen else None

    def has_weights(self, trial: Trial) -> bool:
        if trial.kind == "emotion":
            return (trial.name, trial.params["seed"]) in self._chosen
        return self._folder.has_model(trial)

    def weights(self, trial: Trial) -> dict[str, np.ndarray]:
        weights = self._folder.arrays(self._trained(trial), "model")
        has_axes = self._settings.clustering.method == "hdbscan" and self._corpus.has_embeddings
        return (
            weights | self._axes
            if has_axes and trial.kind == "emotion" and "calibration" in self._adjustments(trial)
            else weights
        )

    def describe(self, trial: Trial, name: str) -> Bundle:
        result = self._folder.result(trial)
        assert result
        params = trial.params
        if self._final:
            params = self._chosen[trial.name, params["seed"]].params | {"folds": params["folds"]}
        shared: dict[str, Any] = {
            "name": name,
            "trial": trial.key,
            "commit": result["commit"],
            "synthetic": self._sweep.synthetic,
            "params": {key: value for key, value in params.items() if key != "encoder"},
            "figures": {key: value for key, value in result["metrics"].items() if math.isfinite(value)},
            "precision": self._settings.encoder.precision,
        }
        if trial.kind == "emotion":
            trial = self._chosen[trial.name, params["seed"]]
            return EmotionBundle(**shared, **self._emotion(trial), **self._adjustments(trial))
        shared |= {key: trial.params[key] for key in ("method", "bits")}
        shared["plugin"] = self._code_plugin(trial)
        return CodeBundle(**shared, embeddings=self._embeddings, dimension=self._dimension)

    def _code_plugin(self, trial: Trial) -> CodePlugin | None:
        if (method := register.code[trial.name]).is_built_in:
            return None
        blank = self.weights(trial).get(BLANK_CODE)
        gives_floats = family_of(trial.name).stores == "floats" if blank is None else blank.dtype.kind == "f"
        return CodePlugin(module=method.origin, version=str(method.version), gives_floats=gives_floats)

    def _trained(self, trial: Trial) -> Trial:
        """The trial whose weights this one uses."""
        params = trial.params
        if trial.kind == "emotion":
            return self._chosen[
                "baseline" if variant_named(trial.name).is_adjustment else trial.name, params["seed"]
            ]
        if family_of(trial.name).is_cut_from_longest:
            longest = params | {"bits": params["train_bits"]}
            return next(other for other in self._sweep.trials if other.params == longest)
        return trial

    def _emotion(self, trial: Trial) -> dict[str, Any]:
        head = register.head[str(trial.params["head"])]
        return self._inputs(trial) | {
            "targets": self._sweep.targets,
            "scales": self._sweep.scales,
            "classes": self._sweep.classes,
            "label_deviations": self._label_deviations,
            "head": head.name,
            "head_version": None if head.is_built_in else head.version,
            "head_precision": trial.params["precision"],
        }

    def _inputs(self, trial: Trial) -> dict[str, Any]:
        if (given := self._corpus.given_features) is not None:
            return {"features": given.vectors.shape[1], "feature_names": given.names}
        return {
            "frame_encoder": self._extraction.frame_encoder,
            "layers": str(trial.params["layers"]).split("+"),
            "preprocessing": self._preprocessing,
            "lengths": self._lengths,
        }

    def _adjustments(self, trial: Trial) -> dict[str, Any]:
        variant, calibrated = trial.params["variant"], self._chosen.get(("calibrated", trial.params["seed"]))
        if variant == "shrunk":
            centre = centre_of(self._folder.arrays(self._trained(trial), "predictions"))
            return {"shrinking": Shrinking(scale=float(trial.params["scale"]), centre=centre.tolist())}
        if calibrated and variant in ("baseline", "calibrated"):
            return {"calibration": self._calibration(calibrated, by_default=variant == "calibrated")}
        return {}

    def _calibration(self, trial: Trial, by_default: bool) -> Calibration:
        targets, baseline = (
            self._sweep.described_targets,
            self._folder.arrays(self._trained(trial), "predictions"),
        )
        shares, limits, reference = map(np.asarray, removal_of(trial.params, targets, baseline))
        # A cross-validation's final models have no validation figures, but its own trials have the folds'.
        validated = next(
            one
            for one in self._sweep.chosen("emotion")
            if (one.name, one.params["seed"]) == (trial.name, trial.params["seed"])
        )
        figures = (self._folder.result(validated) or {}).get("metrics", {})
        clip_errors, voice_errors = error_sizes_in(figures, targets) or (None, None)
        return Calibration(
            shares=shares.tolist(),
            limits=limits.tolist() if np.isfinite(limits).all() else None,
            reference=reference.tolist(),
            clip_errors=clip_errors,
            voice_errors=voice_errors,
            by_default=by_default,
            way="speakers" if CALIBRATE_BY in trial.params else "clusters",
            clustering=self._settings.clustering,
            embeddings=self._embeddings,
        )

    @cached_property
    def _axes(self) -> dict[str, np.ndarray]:
        assert self.clips is not None
        clips, trained_on = self._corpus.clips, self.clips["id"][self.clips["split"] == "train"]
        train = self._corpus.embeddings(clips[clips["id"].isin(trained_on)])
        assert train is not None
        return training_axes(train.vectors, self._settings.clustering)

    @cached_property
    def _label_deviations(self) -> list[float]:
        assert self.clips is not None
        labels = self._sweep.described_targets.labels(self.clips[self.clips["split"] == "train"])
        # A class that training never met has no spread.
        return [round(float(deviation), 6) or 1 for deviation in np.nanstd(labels, axis=0)]

    @cached_property
    def _lengths(self) -> Lengths:
        assert self.clips is not None
        return trained_lengths(self.clips[self.clips["split"] == "train"])

    @cached_property
    def _preprocessing(self) -> dict[str, Any]:
        encoder = self._extraction.frame_encoder
        settings = encoder.preprocessor() if isinstance(encoder, Checkpoint) else {}
        return {
            "sample_rate": SAMPLE_RATE,
            "channels": "averaged",
            "longest_encoder_window_seconds": LONGEST_WINDOW // SAMPLE_RATE,
            "padding": "none",
            # Whisper's settings hold its whole filterbank.
            "encoder": {key: value for key, value in settings.items() if not isinstance(value, list)},
        }

    @property
    def _embeddings(self) -> SpeakerSource:
        if self._settings.data.speaker_embeddings or not self._corpus.has_embeddings:
            return "given"
        return self._extraction.speaker_encoder or "frame-statistics"

    @cached_property
    def _dimension(self) -> int:
        code = next(filter(self.has_weights, self._sweep.chosen("codes")))
        return len(self.weights(code)["mean"])
