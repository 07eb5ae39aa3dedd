"""The stages in order. Each reads the files of the one before, and skips the work that is already done."""

import logging
from pathlib import Path

import pandas as pd

from evenvoice.bundles.export import remove_bundles, write_bundles
from evenvoice.corpora.demo import write_demo_corpus
from evenvoice.errors import TrialsFailed, UserError
from evenvoice.report.page import write_report
from evenvoice.runtime.background import BackgroundMirror
from evenvoice.runtime.jobs import require_lasting
from evenvoice.runtime.workforce import Workforce
from evenvoice.store.features import FORMAT
from evenvoice.sweep import results
from evenvoice.sweep.corpus import Corpus, Inputs, open_corpus
from evenvoice.sweep.extraction import KEY_COLUMNS, require_space
from evenvoice.sweep.fitting import fit_to_corpus
from evenvoice.sweep.folder import RunFolder, Sweep
from evenvoice.sweep.plan import plan_sweep
from evenvoice.sweep.pooling import pool
from evenvoice.sweep.preview import OTHER_STORE, Preview, checked_corpora, preview
from evenvoice.sweep.space import Overrides, Space, load_space

log = logging.getLogger(__name__)


def run(space: str | Path, out: str | Path, overrides: Overrides = ()) -> pd.DataFrame:
    """Run a search space (a YAML file or a shipped name) into the folder `out`. Returns the trials' table.

    Raises TrialsFailed, after writing every other result, if a trial fails.
    """
    return _run(load_space(space, overrides), RunFolder(Path(out).expanduser().resolve()))


def _run(settings: Space, folder: RunFolder) -> pd.DataFrame:
    require_lasting({"--out": folder.path, "store.path": settings.store.path})
    folder.require_unshared((settings.data.manifest or ()) + (settings.data.test_manifest or ()))
    inputs = Inputs.read(settings.data)
    settings, folds = fit_to_corpus(settings, inputs.clips)
    corpora = checked_corpora(list(folds.values()) or [settings], inputs, folder)
    with folder.locked(), Workforce(settings.ray) as workforce:
        if folds:
            sweeps = _cross_validate(settings, folds, corpora, folder, workforce)
        else:
            sweeps = [_sweep(settings, corpora[0], folder, workforce)]
    if failures := [reason for sweep in sweeps for reason in sweep.failures.values()]:
        reasons = "".join(f"\n  {reason}" for reason in dict.fromkeys(failures))
        raise TrialsFailed(
            f"{len(failures)} of {sum(len(one.trials) for one in sweeps)} trials failed:{reasons}"
        )
    return results.trials_table(folder, folder.read_sweep())


def _sweep(
    settings: Space, corpus: Corpus, folder: RunFolder, workforce: Workforce, is_fold: bool = False
) -> Sweep:
    workforce.extract(corpus.extraction, corpus.extraction.missing(corpus.clips))
    clips = corpus.usable_clips(settings.data.max_bad_share, folder.path / "skipped.csv")
    plan = plan_sweep(settings, corpus, clips)
    sweep = results.begin(folder, settings, corpus, plan)
    with BackgroundMirror(folder, sweep) as mirror:
        failures = workforce.train(plan, folder, sweep.commit, mirror.log_trials)
        sweep = results.conclude(folder, sweep, settings, plan, failures)
        mirror.log_trials(sweep.trials)
        write_bundles(folder, sweep, settings, corpus)
        if not is_fold:
            write_report(folder)
        mirror.conclude(sweep)
    return sweep


def _cross_validate(
    settings: Space, folds: dict[str, Space], corpora: list[Corpus], top: RunFolder, workforce: Workforce
) -> list[Sweep]:
    results.withdraw_summaries(top)
    remove_bundles(top)
    top.write_sweep(results.new_sweep(top, settings, False, ["The cross-validation has not finished."]))
    sweeps: list[Sweep] = []
    for (name, own), corpus in zip(folds.items(), corpora, strict=True):
        log.info("Fold %s (%d of %d)", name, len(sweeps) + 1, len(folds))
        with (folder := top.fold(name)).locked():
            sweeps.append(_sweep(own, corpus, folder, workforce, is_fold=True))
    results.publish(top, pooled := pool(top, settings, list(folds)))
    with BackgroundMirror(top, pooled) as mirror:
        write_report(top)
        mirror.conclude(pooled)
    if not pooled.trials and not any(sweep.failures for sweep in sweeps):
        raise UserError("\n".join(["The folds have no result in common.", *pooled.notes]))
    return sweeps


def report(out: str | Path) -> Path:
    """Write a run folder's report afresh, and log it to MLflow. Returns the page's path."""
    folder = RunFolder(Path(out).expanduser().resolve())
    sweep = folder.read_sweep()
    with folder.locked(), BackgroundMirror(folder, sweep) as mirror:
        page = write_report(folder, force=True)
        mirror.conclude(sweep)
    return page


def dry_run(space: str | Path, overrides: Overrides = ()) -> Preview:
    """Check a search space and its data, count the trials and estimate the disk use. Writes nothing."""
    settings = load_space(space, overrides)
    inputs = Inputs.read(settings.data)
    settings, folds = fit_to_corpus(settings, inputs.clips)
    spaces = list(folds.values()) or [settings]
    return preview(spaces, [open_corpus(own, inputs, remember=False) for own in spaces])


def extract(manifest: str | Path, out: str | Path, overrides: Overrides = ()) -> pd.DataFrame:
    """Fill the feature store at `out` for a manifest's clips. Returns the usable clips."""
    settings = load_space("default", overrides, {"data.manifest": manifest, "store.path": out})
    require_lasting({"--out": settings.store.path})
    corpus = open_corpus(settings, for_sweep=False)
    if not corpus.extraction.tables:
        raise UserError("There is nothing to extract. Name encoder.frames or encoder.speaker.")
    shards = corpus.extraction.missing(corpus.clips)
    require_space(settings.store.path, corpus.extraction.bytes_needed(shards), OTHER_STORE)
    with Workforce(settings.ray) as workforce:
        workforce.extract(corpus.extraction, shards)
    clips = corpus.usable_clips(settings.data.max_bad_share, settings.store.path / FORMAT / "skipped.csv")
    return clips.drop(columns=KEY_COLUMNS)


def demo(out: str | Path, overrides: Overrides = ()) -> pd.DataFrame:
    """Write a synthetic corpus into `out`, and run both papers' methods on it."""
    folder = RunFolder(Path(out).expanduser().resolve())
    require_lasting({"--out": folder.path})
    folder.require_unshared(())
    manifest = write_demo_corpus(folder.path / "synthetic-corpus")
    return _run(load_space("demo", {"data.manifest": manifest}, overrides), folder)
