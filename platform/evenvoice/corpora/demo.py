"""A synthetic corpus, so that the whole pipeline can run without anyone's data."""

from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from evenvoice.corpora.audio import SAMPLE_RATE
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.synthesiser import draw_voice, speak
from evenvoice.errors import UserError

GENDERS = ("female", "male")
LABEL_RANGE = 0.8
HABIT_RANGE = 0.25
COLUMNS = ["id", "path", "speaker", "gender", "split", *DEFAULT_TARGETS, "synthetic"]


def write_demo_corpus(folder: Path, speakers: int = 24, clips_each: int = 40, seed: int = 0) -> Path:
    """Write synthetic clips and their manifest, the same for the same arguments. Returns the manifest's path.

    All speakers draw their labels alike, but each has a habit of sounding more or less so than the
    labels say. A model therefore errs by speaker, which is the bias that fair training is meant to cut.
    """
    if speakers < 3 or clips_each < 1 or seed < 0:
        raise UserError(
            "The synthetic corpus needs at least 3 speakers, 1 clip each and a seed of 0 or more, "
            f"not speakers={speakers}, clips_each={clips_each}, seed={seed}."
        )
    rows = []
    for number, split in enumerate(_splits(speakers)):
        rng = np.random.default_rng([seed, number])
        speaker, gender = f"synthetic{number:02d}", GENDERS[number % 2]
        voice = draw_voice(gender == "female", rng)
        habit = rng.uniform(-HABIT_RANGE, HABIT_RANGE, len(DEFAULT_TARGETS))
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        for clip in range(clips_each):
            labels = rng.uniform(-LABEL_RANGE, LABEL_RANGE, len(DEFAULT_TARGETS)).round(3)
            valence, arousal, dominance = labels + habit
            path = f"{speaker}/{clip:03d}.wav"
            soundfile.write(
                folder / path, speak(voice, valence, arousal, dominance, rng), SAMPLE_RATE, "PCM_16"
            )
            rows.append((f"{speaker}_{clip:03d}", path, speaker, gender, split, *labels, "true"))
    manifest = pd.DataFrame(rows, columns=COLUMNS)
    manifest.to_csv(folder / "manifest.csv", index=False, lineterminator="\n")
    return folder / "manifest.csv"


def _splits(speakers: int) -> list[str]:
    """A quarter each for valid and test, but four speakers where a third allows it."""
    held_out = max(speakers // 4, min(4, speakers // 3))
    return ["train"] * (speakers - 2 * held_out) + ["valid"] * held_out + ["test"] * held_out
