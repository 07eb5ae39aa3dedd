import numpy as np
import pandas as pd
import pytest

from evenvoice.corpora.targets import Targets
from evenvoice.emotion.calibration import Removal, calibrate
from evenvoice.emotion.data import split_of
from evenvoice.emotion.scoring import score
from evenvoice.emotion.shrinking import shrink
from evenvoice.results.folder import RunFolder, Sweep, Trial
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


def emotion_trials(clips, speakers, variants, seeds, random):
    splits = {name: split_of(clips, name, 10, Targets.of(TARGETS)) for name in ("valid", "test")}
    exaggeration = 0.4 * clips.groupby(speakers)[TARGETS].transform("mean").to_numpy()
    offsets = exaggeration + random.normal(0, 0.02, (36, 2))[speakers]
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


def code_trials(seeds):
    for seed in seeds:
        for bits in 20, 40:
            metrics = {f"test/top{k}": (bits + k + 2 * seed) / 100 for k in (1, 3, 5)}
            yield "codes", {"method": "lsh", "bits": bits, "seed": seed}, TrialResult(metrics=metrics), True


@pytest.fixture(scope="session")
def make_run(tmp_path_factory):
    """Writes a run folder without training. `edit` changes the clips, and the `failing` variant fails."""

    def make(variants=tuple(GRIDS), seeds=(0, 1), codes=True, edit=lambda clips: clips, failing=None):
        folder, random = RunFolder(tmp_path_factory.mktemp("run")), np.random.default_rng(0)
        clips, speakers = toy_clips(random)
        clips = edit(clips)
        sweep = Sweep(
            id="toy",
            commit="unknown",
            space={
                "seeds": list(seeds),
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
            *emotion_trials(clips, speakers, variants, seeds, random),
            *code_trials(seeds if codes else ()),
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
