"""Measures robustness: clips are changed in ways that should not matter, and rated again as any file is."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from evenvoice.bundles.emotion import EmotionModel
from evenvoice.bundles.features import Workers
from evenvoice.bundles.format import EmotionBundle, read_description
from evenvoice.bundles.windows import in_windows, whole_clips
from evenvoice.bundles.writing import bundle_paths
from evenvoice.corpora.audio import SAMPLE_RATE, BadClip
from evenvoice.corpora.manifest import optional_column
from evenvoice.corpora.perturbations import Band, Chain, Level, Noise, Opus, Perturbation, Silence, Speed
from evenvoice.corpora.splitting import places_within, seeded_keys
from evenvoice.dataset.corpus import Corpus
from evenvoice.errors import UserError
from evenvoice.extraction.copies import Repetition
from evenvoice.extraction.shards import Clip, require_space
from evenvoice.results.folder import RunFolder, Sweep
from evenvoice.results.robustness import LEVELS, UNKNOWN_SPEAKER, Robustness, is_stored, store
from evenvoice.store.digests import digest

CHANGES: dict[str, Perturbation] = {
    "20 dB quieter": Level(-20),
    "6 dB louder": Level(6),
    "noise 15 dB below": Noise(15, slope=1),
    "telephone band": Band(300, 3400),
    "Opus at 12 kbit/s": Opus(12),
    "silence added": Silence(0.5),
    "repeated 3 times": Repetition(3, 0),
    "10% slower": Speed(0.9),
    "10% faster": Speed(1.1),
}
# The changed audio is float32, and a repeated clip counts for three.
_BYTES_A_SECOND = 4 * SAMPLE_RATE * (len(CHANGES) + 4)
_CLIPS_A_SPEAKER = 8
# Three such windows are as long as a repetition may be.
_WINDOW_SECONDS = 10

log = logging.getLogger(__name__)


def sample_of(clips: pd.DataFrame, most: int) -> pd.DataFrame:
    """At most `most` clips or windows of long recordings, drawn evenly from the speakers.

    Where that would leave too few for a speaker's mean, fewer speakers are drawn.
    """
    rows = in_windows(whole_clips(clips), _WINDOW_SECONDS)
    rows["speaker"] = optional_column(rows, "speaker").fillna(UNKNOWN_SPEAKER)
    turn = places_within(rows["speaker"], rows["id"], 0)
    if most >= 2 * _CLIPS_A_SPEAKER:
        turn = turn.clip(lower=_CLIPS_A_SPEAKER - 1)
    order = np.lexsort([seeded_keys(rows["speaker"], 0), turn, rows["_problem"] != ""])
    return rows.iloc[np.sort(order[:most])].reset_index(drop=True)


def measure(
    models: Sequence[EmotionModel], rows: pd.DataFrame, scratch: Path, elsewhere: Workers | None = None
) -> list[Robustness]:
    """For models of one sweep, on rows from `sample_of`. The changed audio lies in `scratch` meanwhile."""
    way_out = "Free some space, set store.path to a larger disk, or measure on fewer clips."
    require_space(scratch, int(rows["_seconds"].sum() * _BYTES_A_SECOND), way_out)
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="temporary-", dir=scratch) as folder:
        usable, files = _write_changed(rows, Path(folder))
        ratings = _ratings(models, whole_clips(pd.DataFrame({"id": files, "path": files})), elsewhere)
    names = [(change, *clip) for clip in usable[LEVELS[1:]].to_numpy() for change in CHANGES]
    index = pd.MultiIndex.from_tuples(names, names=LEVELS)
    found = []
    for model, own in zip(models, ratings, strict=True):
        own = own.reshape(len(usable), 1 + len(CHANGES), -1)
        moves = (own[:, 1:] - own[:, :1]).reshape(len(index), -1)
        # A faint clip that is turned down counts as silent, and has no rating.
        table = pd.DataFrame(moves, index, model.targets.outputs).dropna()
        if deviations := model.bundle.label_deviations:
            found.append(Robustness(table / np.array(deviations), model.targets))
        else:
            found.append(Robustness(table, model.targets, "units of a scale of -1 to 1"))
    return found


def measure_sweep(folder: RunFolder, sweep: Sweep, corpus: Corpus, most: int, workers: Workers) -> None:
    """Store the robustness of the sweep's bundles, on a sample of its test clips, unless that is done."""
    method, paths = digest(most, repr(CHANGES)), bundle_paths(folder, sweep)
    trials = [
        one for one in sweep.chosen("emotion") if one.key in paths and not is_stored(folder, one, method)
    ]
    if not trials or (test := folder.read_clips().query("split == 'test'")).empty:
        return
    scratch, models = corpus.settings.store, []
    for path in (paths[trial.key] for trial in trials):
        bundle = read_description(path)
        assert isinstance(bundle, EmotionBundle)
        models.append(
            EmotionModel(path, bundle, scratch, trusts_code=corpus.settings.encoder.trust_remote_code)
        )
    log.info("Measuring robustness")
    for trial, found in zip(trials, measure(models, sample_of(test, most), scratch, workers), strict=True):
        store(folder, trial, method, found)


def _write_changed(rows: pd.DataFrame, folder: Path) -> tuple[pd.DataFrame, list[str]]:
    """The usable rows, and for each a file of the clip itself and then one for each change."""
    problems, clips = rows["_problem"].tolist(), Clip.of_rows(rows.assign(end=rows["_end"]))

    def written(at: int) -> list[str]:
        try:
            wave = clips[at].read()
        except BadClip as problem:
            problems[at] = str(problem)
            return []
        changes = {str(folder / f"{at}-{n}.wav"): one for n, one in enumerate([Chain(()), *CHANGES.values()])}
        for file, change in changes.items():
            soundfile.write(file, change.of(wave), SAMPLE_RATE, "FLOAT")
        return list(changes)

    # The codec takes about as long as a small model.
    with ThreadPoolExecutor() as threads:
        files = list(chain(*threads.map(written, [at for at, problem in enumerate(problems) if not problem])))
    if bad := [(name, problem) for name, problem in zip(rows["id"], problems, strict=True) if problem]:
        told = (
            f"{len(bad)} of {len(rows)} clips cannot be used, such as {bad[0][0]!r}: {bad[0][1].rstrip('.')}."
        )
        if not files:
            raise UserError(told)
        log.warning(told)
    return rows[[not problem for problem in problems]], files


def _ratings(
    models: Sequence[EmotionModel], rows: pd.DataFrame, elsewhere: Workers | None
) -> list[np.ndarray]:
    """Each model's rows × outputs. The models that read the same features share one extraction."""
    alike, ratings = defaultdict(list), dict[EmotionModel, np.ndarray]()
    for model in models:
        alike[model.frame_layers].append(model)
    for own in alike.values():
        ratings |= zip(own, own[0].rate_alone(rows, own, elsewhere), strict=True)
    return [ratings[model] for model in models]
