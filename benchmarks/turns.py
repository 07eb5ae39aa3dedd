"""Diarisation on conversations that are simulated from CREMA-D, with and without rooms.

    python benchmarks/turns.py write FOLDER crema-d.csv --rooms TUNING_ROOMS TEST_ROOMS [--rounds 1]
    PYTHON_WITH_SENKO benchmarks/turns_peer.py FOLDER              # optional
    python benchmarks/turns.py score FOLDER BUNDLE campplus.onnx
    python benchmarks/turns.py time crema-d.csv BUNDLE campplus.onnx [--minutes 60 10]

A folder of rooms is a copy of CREMA-D in which each actor has a simulated microphone and room. The test
conversations are of the test speakers. senko's settings are chosen on conversations of the other speakers,
as evenvoice's constants were. `score` keeps its predictions in FOLDER, and goes on from them.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

import conversations

CONDITIONS = "clean", "rooms"
TARGETS = ["valence", "arousal", "dominance"]
BRIDGED_SECONDS = 0.3
"""As in NIST's evaluations, a shorter pause does not end a turn."""
COLLARS = {"each side": 0.5, "in all": 0.25}
"""NIST's collar of 0.25 s lies on each side of a boundary. pyannote's number is the whole width."""


def read_clips(manifest):
    clips = pd.read_csv(manifest, dtype={"speaker": str})
    return clips.assign(path=[str(manifest.parent / path) for path in clips["path"]])


def write(folder, manifest, rooms, rounds):
    clips = read_clips(manifest)
    parts = {"tuning": clips[clips["split"] != "test"], "test": clips[clips["split"] == "test"]}
    for (part, own), room in zip(parts.items(), rooms, strict=True):
        for condition, heard in zip(CONDITIONS, (None, room / "AudioWAV"), strict=True):
            sentences = conversations.simulate(own, folder.absolute() / part / condition, rounds, heard)
            sentences.to_csv(folder / part / f"{condition}.csv", index=False)


def annotation(turns, bridged=0.0):
    found = Annotation()
    for at, turn in enumerate(pd.DataFrame(turns).itertuples()):
        found[Segment(turn.start, turn.end), at] = str(turn.speaker)
    return found.support(bridged)


def errors(sentences, turns_of, collar=COLLARS["each side"]):
    """Over all the recordings, in percent of the true speech."""
    metric, miscounts = DiarizationErrorRate(collar=collar), []
    for path, own in sentences.groupby("recording"):
        truth, found = annotation(own, BRIDGED_SECONDS), turns_of(Path(path))
        metric(truth, found, uem=Timeline([Segment(0, own["end"].max() + 1)]))
        miscounts.append(abs(len(found.labels()) - len(truth.labels())))
    parts = {
        name: 100 * metric[name] / metric["total"]
        for name in ("missed detection", "false alarm", "confusion")
    }
    return {"error": 100 * abs(metric), **parts, "count off by": np.mean(miscounts)}


def peer_turns(path):
    return json.loads(path.with_suffix(".senko.json").read_text())


def peer(setting, bridged):
    return lambda path: annotation(peer_turns(path)[setting], bridged)


def tuned_peer(folder):
    sentences = pd.concat(pd.read_csv(folder / "tuning" / f"{name}.csv") for name in CONDITIONS)
    settings = list(peer_turns(Path(sentences["recording"].iloc[0])))
    setting = min(settings, key=lambda one: errors(sentences, peer(one, 0.2))["error"])
    bridged = min((0, 0.2, 0.3), key=lambda one: errors(sentences, peer(setting, one))["error"])
    print(f"senko is tuned to {setting}, with pauses under {bridged} s closed.")
    return peer(setting, bridged)


def accuracy(sentences, ratings_of):
    """CCC over sentences. Each gets the ratings of the turns that overlap it, or its recording's mean."""
    from evenvoice.metrics.agreement import ccc

    labels, ratings = [], []
    for path, own in sentences.groupby("recording"):
        turns = ratings_of(Path(path))
        overlap = np.minimum.outer(own["end"].to_numpy(), turns["end"].to_numpy())
        overlap = (overlap - np.maximum.outer(own["start"].to_numpy(), turns["start"].to_numpy())).clip(1e-9)
        ratings.append(overlap / overlap.sum(1, keepdims=True) @ turns[[f"{name}_pred" for name in TARGETS]])
        labels.append(own[TARGETS])
    return ccc(np.vstack(labels), np.vstack(ratings)).mean()


def score(folder, bundle, encoder):
    from evenvoice import prediction

    model = prediction.load_model(bundle, {"encoder.speaker": str(encoder)})

    def rated(path, kind, **cutting):
        if not (out := path.with_suffix(f".{kind}.csv")).exists():
            model.predict(path, **cutting).dropna().to_csv(out, index=False)
        return pd.read_csv(out)

    def found(path):
        return rated(path, "found", diarize=True)

    def true(path):
        return rated(path, "true", rttm=path.with_suffix(".rttm"))

    tests = {name: pd.read_csv(folder / "test" / f"{name}.csv") for name in CONDITIONS}
    for condition, sentences in tests.items():
        for path, own in sentences.groupby("recording"):
            truth = annotation(own, BRIDGED_SECONDS)
            truth.uri = Path(path).stem
            Path(path).with_suffix(".rttm").write_text(truth.to_rttm())
        by_found, by_true = accuracy(sentences, found), accuracy(sentences, true)
        minutes = sentences.groupby("recording")["end"].max().sum() / 60
        print(f"{condition}, {minutes:.0f} minutes: CCC {by_found:.3f} if found, {by_true:.3f} if given")
    diarisers = {"evenvoice": lambda path: annotation(found(path))}
    if any(folder.glob("test/*/*.senko.json")):
        diarisers["senko"] = peer("default", 0)
    if any(folder.glob("tuning/*/*.senko.json")):
        diarisers["senko, tuned"] = tuned_peer(folder)
    table = {
        (collar, condition, name): errors(sentences, turns_of, width)
        for collar, width in COLLARS.items()
        for condition, sentences in tests.items()
        for name, turns_of in diarisers.items()
    }
    print(pd.DataFrame(table).T.round(1).to_string())


def time_command(manifest, bundle, encoder, minutes):
    """The whole command, from a cold start, on one conversation of four test speakers."""
    clips = read_clips(manifest).query("split == 'test'")
    for length in minutes:
        with tempfile.TemporaryDirectory() as folder:
            random, talk = np.random.default_rng(0), Path(folder, "talk.wav")
            lines = conversations.script(clips, 4, round(length * 36), random)
            lines = conversations.record(lines, talk, random).assign(recording=str(talk))
            command = [
                sys.executable,
                "-c",
                "from evenvoice.cli import main; main()",
                "predict",
                bundle,
                talk,
            ]
            command += ["--diarize", f"encoder.speaker={encoder}", "--out", talk.with_suffix(".csv")]
            started = time.monotonic()
            _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
            wall = time.monotonic() - started
            assert not status
            error = errors(lines, lambda path: annotation(pd.read_csv(path.with_suffix(".csv"))))["error"]
            print(
                f"{lines['end'].max() / 60:.1f} minutes of audio: {wall:.0f} s on the clock, "
                f"{usage.ru_utime + usage.ru_stime:.0f} CPU-s, {usage.ru_maxrss / 1024:.0f} MiB at most, "
                f"diarisation error {error:.1f}%",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    steps = parser.add_subparsers(required=True)
    for name, step, paths in (
        ("write", write, ["folder", "manifest"]),
        ("score", score, ["folder", "bundle", "encoder"]),
        ("time", time_command, ["manifest", "bundle", "encoder"]),
    ):
        steps.add_parser(name).set_defaults(step=step)
        for path in paths:
            steps.choices[name].add_argument(path, type=Path)
    steps.choices["write"].add_argument("--rooms", type=Path, nargs=2, required=True)
    steps.choices["write"].add_argument("--rounds", type=int, default=1, help="conversations of each size")
    steps.choices["time"].add_argument("--minutes", type=float, nargs="+", default=[60])
    arguments = vars(parser.parse_args())
    arguments.pop("step")(**arguments)
