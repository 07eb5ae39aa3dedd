import numpy as np
import pandas as pd
import pytest

from evenvoice.corpora.targets import Targets
from evenvoice.emotion.calibration import Removal, calibrate
from evenvoice.emotion.data import split_of
from evenvoice.emotion.scoring import score
from evenvoice.emotion.shrinking import shrink
from evenvoice.results.cross_validation import join_folds
from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.results.publishing import publish
from evenvoice.store.results import TrialResult

TARGETS = ["valence", "arousal"]
GRIDS = {
    "baseline": ("lambda", [0.0], 0.0),
    "fair_speaker": ("lambda", [0.1, 0.5, 2.0], 2.0),
    "adversarial": ("lambda", [0.1, 0.5, 2.0], 0.5),
    "shrunk": ("scale", [1.0, 0.8], 0.8),
    "calibrated": ("share", [0.0, 0.25, 0.5, 0.75, 1.0], 0.25),
}
"""Each variant's parameter, its values and the chosen one."""


def toy_clips(random):
    speakers = np.repeat(range(36), 20)
    clips = pd.DataFrame({"id": [f"clip{at:03}" for at in range(len(speakers))]})
    clips["speaker"] = [f"s{speaker:02}" for speaker in speakers]
    clips["cluster"] = speakers.astype(str)
    clips["gender"] = np.where(speakers % 2, "female", "male")
    clips["split"] = np.array(["train", "valid", "test"])[speakers // 12]
    clips[TARGETS] = random.normal(random.normal(0, 0.15, (36, 2))[speakers], 0.2)
    return clips, speakers


def toy_model(variant, value, labels, offsets, noise, speakers):
    """fair_speaker only shrinks, and adversarial truly lowers the speakers' offsets."""
    baseline = 0.8 * labels + offsets + noise
    if variant == "calibrated":
        return calibrate(baseline, speakers, 0 * speakers, Removal(value))
    if variant == "adversarial":
        return baseline - offsets * value / (value + 0.2)
    return shrink(baseline, baseline.mean(0), value if variant == "shrunk" else 1 - value / 10)


def emotion_trials(clips, speakers, variants, seeds, random, bias):
    splits = {name: split_of(clips, name, 10, Targets.of(TARGETS)) for name in ("valid", "test")}
    exaggeration = 0.4 * clips.groupby(speakers)[TARGETS].transform("mean").to_numpy()
    offsets = exaggeration + random.normal(0, bias, (36, 2))[speakers]
    for seed in seeds:
        noise = random.normal(0, 0.08, offsets.shape)
        for variant in variants:
            knob, values, chosen = GRIDS[variant]
            for value in values:
                metrics, arrays = {}, {}
                for name, split in splits.items():
                    own = (part[split.rows] for part in (offsets, noise, speakers))
                    arrays[name] = toy_model(variant, value, split.labels, *own)
                    metrics |= score(arrays[name], split, name)
                if knob == "lambda":
                    arrays["hidden_rows"] = rows = np.flatnonzero(np.arange(240) % 4)
                    identity = np.eye(12)[rows // 20] * (variant != "adversarial")
                    arrays["hidden"] = random.normal(identity, 0.1).astype(np.float16)
                params = {"variant": variant, "lambda": 0.0, "seed": seed} | {knob: value}
                yield "emotion", params, TrialResult(metrics=metrics, predictions=arrays), value == chosen


def code_trials(seeds, random):
    """Each of 10 speakers has 20 queries. `nested` is as good as `dense` from 40 bits."""
    codes = [("lsh", 20, 3, 0.4), ("lsh", 40, 5, 0.6), ("nested", 20, 3, 0.7), ("nested", 40, 5, 0.895)]
    codes += [("pca", 20, 80, 0.8), ("pca", 40, 160, 0.9), ("dense", 20, 768, 0.9), ("dense", 40, 768, 0.9)]
    for seed in seeds:
        for method, bits, stored, accuracy in codes:
            found = 20 * accuracy + random.permutation(np.linspace(-2, 2, 10))
            metrics = {f"test/top{k}": accuracy + (k - 1) / 100 for k in (1, 3, 5)}
            metrics |= {"valid/top1": accuracy, "stored_bytes": stored, "test/eer": 0.1, "speed/scan_us": 1.0}
            counts = {"queries": np.full(10, 20), "found": found, "gallery": np.array([12])}
            result = TrialResult(metrics=metrics, predictions=counts, weights={"mean": np.zeros(1)})
            yield "codes", {"method": method, "bits": bits, "seed": seed}, result, True


@pytest.fixture(scope="session")
def make_run(tmp_path_factory):
    """Writes a run folder without training. `edit` changes the clips, and the `failing` variant fails.

    `bias` is the size of the speakers' offsets that no shrinking removes.
    """

    def make(
        variants=tuple(GRIDS),
        seeds=(0, 1),
        codes=True,
        edit=lambda clips: clips,
        failing=None,
        bias=0.02,
        at=None,
    ):
        folder, random = at or RunFolder(tmp_path_factory.mktemp("run")), np.random.default_rng(0)
        clips, speakers = toy_clips(random)
        clips = edit(clips)
        sweep = Sweep(
            id="toy",
            commit="unknown",
            space={
                "seeds": list(seeds),
                "data": {"fold": None},
                "clustering": {"method": "graph"},
                "emotion": {"min_group_clips": 10, "ccc_share": 0.9} if variants else None,
            },
            synthetic=True,
            trials=[],
            notes=[],
            targets=TARGETS if variants else [],
            clusters=[{"split": "test", "clips": 240, "clusters": 12}]
            if variants and "cluster" in clips
            else [],
        )
        planned = [
            *emotion_trials(clips, speakers, variants, seeds, random, bias),
            *code_trials(seeds if codes else (), random),
        ]
        for number, (kind, params, result, is_chosen) in enumerate(planned):
            trial = Trial(key=f"trial{number}", kind=kind, params=params, data_fingerprint="")
            sweep.trials.append(trial)
            if failing and params.get("variant") == failing:
                sweep.failures[trial.key] = "MemoryError: <out of memory>"
            else:
                folder.save(trial, result, sweep.commit)
                sweep.selected += [trial.key] * is_chosen
        folder.write_sweep(sweep)
        if variants:
            folder.write_clips(clips)
        return folder

    return make


@pytest.fixture(scope="session")
def cross_validation(make_run, tmp_path_factory):
    """Two folds with speakers of their own, pooled."""
    top = RunFolder(tmp_path_factory.mktemp("folds"))
    for name in "ab":
        make_run(
            ["baseline", "calibrated"],
            [0],
            edit=lambda clips, name=name: clips.assign(speaker=name + clips["speaker"]),
            bias=0.2,
            at=top.fold(name),
        )
    publish(top, *join_folds(top, ["a", "b"], top.fold("a").read_sweep().space, 10))
    return top
