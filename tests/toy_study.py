"""A synthetic study without audio: a rating, categories, groups, and features that follow the labels."""

import numpy as np
import pandas as pd

from evenvoice.store.embeddings import Embeddings, write_embeddings

MOODS = ["calm", "Very tense", "sad"]


def study_clips(speakers=20, clips_each=30, seed=0, prefix="s"):
    """The clips and their features. One mood is ten times as common as another."""
    random = np.random.default_rng(seed)
    speaker = np.repeat(range(speakers), clips_each)
    mood = random.choice(3, len(speaker), p=[0.7, 0.23, 0.07])
    stress = random.uniform(0, 40, len(speaker)).round(1)
    clips = pd.DataFrame({"speaker": [f"{prefix}{one:02}" for one in speaker], "stress": stress})
    clips.insert(0, "id", clips["speaker"] + "-" + clips.index.astype(str))
    clips["mood"], clips["code"] = np.array(MOODS)[mood], 10 * mood
    clips["language"], clips["age"] = np.where(speaker % 2, "de", "fr"), 20 + 2 * speaker
    clips["split"] = np.array(["train", "train", "train", "valid", "test"])[speaker % 5]
    signal = np.column_stack([stress / 10, 2 * np.eye(3)[mood]])
    signal += random.normal(0, 0.3, (speakers, 4))[speaker] + random.normal(0, 0.3, signal.shape)
    mixing = np.random.default_rng(0).normal(size=(4, 24))
    return clips.assign(synthetic=True), signal @ mixing + random.normal(0, 0.5, (len(clips), 24))


def write_study(folder, clips, features):
    """Returns the overrides of a quick run."""
    clips.to_csv(folder / "study.csv", index=False)
    write_embeddings(Embeddings(clips["id"].to_numpy(), features), folder / "features.npz")
    return {
        "data.manifest": folder / "study.csv",
        "data.features": folder / "features.npz",
        "data.targets": ["stress", "mood"],
        "store.path": folder / "store",
        "seeds": 0,
        "codes": None,
        "emotion": {"variants": "baseline", "epochs": 4, "learning_rate": 0.005, "precision": "fp32"},
        "emotion.averaging_epochs": 1,
    }


def write_voices(path, clips):
    codes, random = pd.factorize(clips["speaker"])[0], np.random.default_rng(0)
    vectors = random.normal(size=(codes.max() + 1, 16))[codes] + random.normal(0, 0.1, (len(clips), 16))
    write_embeddings(Embeddings(clips["id"].to_numpy(), vectors), path)
    return path
