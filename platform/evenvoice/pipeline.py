"""The stages in order. Each reads the files of the one before, and skips the work that is already done."""

import logging
import math
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from evenvoice.bundles.robustness import measure_sweep
from evenvoice.bundles.writing import bundle_paths, remove_bundles, renew_mlflow_files, write_bundles
from evenvoice.config.completion import complete_space
from evenvoice.config.reading import Overrides
from evenvoice.config.space import Space, load_space
from evenvoice.dataset.corpus import Corpus, Inputs, missing_shards, open_corpus
from evenvoice.errors import TrialsFailed, UserError
from evenvoice.extraction.shards import KEY_COLUMNS, require_space
from evenvoice.locations import Locations
from evenvoice.report.page import write_report
from evenvoice.results import publishing
from evenvoice.results.cross_validation import FinalModels, common_targets, join_folds
from evenvoice.results.folder import ATTEMPTS_TRIALS, RunFolder, Sweep
from evenvoice.results.outputs import run_outputs
from evenvoice.runtime.executor import Executor
from evenvoice.runtime.jobs import require_lasting
from evenvoice.runtime.mlflow.background import BackgroundMirror
from evenvoice.store.features import FORMAT
from evenvoice.store.outputs import SKIPPED, Layout, require_replaceable, require_writable
from evenvoice.store.visibility import exists
from evenvoice.sweep.final import choices_of, conclude_final, plan_final
from evenvoice.sweep.listener import Listener
from evenvoice.sweep.pack_queue import KEPT_DYING
from evenvoice.sweep.plan import plan_sweep
from evenvoice.sweep.preview import OTHER_STORE, Preview, check_sweep, preview
from evenvoice.sweep.record import begin_sweep, conclude_sweep
from evenvoice.sweep.search_plan import take_out_studies

log = logging.getLogger(__name__)


def run(
    space: str | Path, out: str | Path, overrides: Overrides = (), *, encoding: str | None = None
) -> pd.DataFrame:
    """Run a search space (a YAML file or a shipped name) into the folder `out`. Returns the trials' table.

    Raises TrialsFailed, after writing every other result, if a trial fails. If that would cost the folder
    an earlier result, all of its earlier results stay.
    """
    return _run(
        load_space(space, overrides, _as_setting(encoding)), RunFolder(Path(out).expanduser().resolve())
    )


def _as_setting(encoding: str | None) -> Overrides:
    return {"data.encoding": encoding} if encoding else {}


def _run(settings: Space, folder: RunFolder) -> pd.DataFrame:
    require_lasting({"--out": folder.path, "store.path": settings.store.path})
    _require_own(folder, settings)
    inputs = Inputs.read(settings.data)
    settings, folds = complete_space(settings, inputs.clips)
    for name in folds:
        _require_own(folder.fold(name), settings)
    corpora = _corpora(settings, folds, inputs)
    check_sweep(settings.sweep_settings, corpora, folder)
    with (
        folder.locked(),
        corpora[0].extraction.in_use(),
        Executor(settings.ray) as executor,
        # The command waits for MLflow only here, so that no fold waits for the one before it.
        ExitStack() as mirrors,
    ):
        corpora = _extracted(corpora, executor)
        if folds:
            sweeps = _cross_validate(settings, folds, corpora, folder, executor, mirrors)
        else:
            sweeps = [_sweep(settings, corpora[0], folder, executor, mirrors)]
    if failures := [reason for sweep in sweeps for reason in sweep.failures.values()]:
        reasons = "".join(f"\n  {reason}" for reason in dict.fromkeys(failures))
        kept = (
            f"\nThe earlier results in {folder.path} stay. This run's failed trials are in {ATTEMPTS_TRIALS}."
        )
        homes = [*map(folder.fold, folds), folder]
        files = [
            home.traceback_file(one) for home, own in zip(homes, sweeps, strict=False) for one in own.failed()
        ]
        where = next((f"\nA whole traceback is in {path}." for path in files if exists(path)), "")
        raise TrialsFailed(
            f"{len(failures)} of {sum(len(one.trials) for one in sweeps)} trials failed:{reasons}{where}"
            + kept * (folder.path / ATTEMPTS_TRIALS).exists(),
            lost_workers=KEPT_DYING in failures,
        )
    return publishing.trials_table(folder, folder.read_sweep())


def _corpora(settings: Space, folds: dict[str, Space], inputs: Inputs, remember: bool = True) -> list[Corpus]:
    """That of a sweep, or those of a cross-validation's folds and then that of its final models."""
    spaces = [*folds.values(), settings]
    return [open_corpus(own.corpus_settings, inputs, remember=remember) for own in spaces]


def _require_own(folder: RunFolder, settings: Space) -> None:
    manifests = (settings.data.manifest or ()) + (settings.data.test_manifest or ())
    folder.require_unshared(manifests)
    require_writable(run_outputs(folder), manifests)


def _extracted(corpora: list[Corpus], executor: Executor) -> list[Corpus]:
    """Fill the store for one corpus or for all its folds, in one precision."""
    shards, precision = missing_shards(corpora), corpora[0].extraction.precision
    if shards and precision == "auto":
        precision = executor.precision(shards)
    if any(corpus.extraction.precision != precision for corpus in corpora):
        corpora = [corpus.at(precision) for corpus in corpora]
        shards = missing_shards(corpora)
    executor.extract(corpora[0].extraction, shards)
    return corpora


def _sweep(
    settings: Space,
    corpus: Corpus,
    folder: RunFolder,
    executor: Executor,
    mirrors: ExitStack,
    folds: int = 0,
) -> Sweep:
    listing = folder.path / "skipped.csv"
    clips = corpus.usable_clips(listing)
    if len(corpus.unsplit):
        (corpus,) = _extracted([corpus.split_by_voice()], executor)
        clips = corpus.usable_clips(listing)
    plan = plan_sweep(settings.sweep_settings, corpus, clips)
    take_out_studies(plan, settings.sweep_settings, corpus)
    sweep = begin_sweep(folder, settings.model_dump(mode="json"), corpus, plan)
    mirror = mirrors.enter_context(BackgroundMirror(folder, sweep))
    failures = executor.train(plan, folder, sweep.commit, mirror.listener)
    sweep = conclude_sweep(folder, sweep, settings.emotion, plan, failures)
    mirror.log_trials(sweep.trials)
    if failures and publishing.would_lose_results(folder, sweep, sweep.failed()):
        publishing.set_aside(folder, sweep)
        # MLflow gets the failures, and goes back to marking the models that the folder holds.
        mirror.conclude(sweep)
        mirror.conclude(folder.read_sweep())
        return sweep
    publishing.publish(folder, sweep, plan.clips)
    write_bundles(folder, sweep, corpus)
    if settings.emotion and (sampled := settings.emotion.robustness_clips):
        measure_sweep(folder, sweep, corpus, math.ceil(sampled / max(folds, 1)), executor)
        write_bundles(folder, sweep, corpus)  # Their cards now have the figures.
    if not folds:
        write_report(folder)
    mirror.conclude(sweep)
    return sweep


def _cross_validate(
    settings: Space,
    folds: dict[str, Space],
    corpora: list[Corpus],
    top: RunFolder,
    executor: Executor,
    mirrors: ExitStack,
) -> list[Sweep]:
    recorded = settings.model_dump(mode="json")
    unfinished = publishing.new_sweep(top, recorded, False, ["The cross-validation has not finished."])
    publishing.announce(top, unfinished)
    sweeps: list[Sweep] = []
    for (name, own), corpus in zip(folds.items(), corpora[:-1], strict=True):
        log.info("Fold %s (%d of %d)", name, len(sweeps) + 1, len(folds))
        with (folder := top.fold(name)).locked():
            sweeps.append(_sweep(own, corpus, folder, executor, mirrors, len(folds)))
    if any(top.fold(name).has_attempt() for name in folds):
        # Such a fold still holds earlier settings' results, which must not be pooled with the new ones.
        publishing.set_aside(top, _failed_in_folds(unfinished, sweeps))
        return sweeps
    min_group_clips = settings.emotion.min_group_clips if settings.emotion else None
    final = _train_final(list(map(top.fold, folds)), corpora[-1], top, unfinished, executor)
    pooled, clips = join_folds(top, list(folds), recorded, min_group_clips, final)
    sweeps += [final.sweep] if final else []
    failed = [trial for sweep in sweeps for trial in sweep.failed()]
    lacks_model = (
        final
        and final.sweep.failures
        and publishing.would_lose_results(top, final.sweep, final.sweep.failed())
    )
    if lacks_model or publishing.would_lose_results(top, pooled, failed):
        publishing.set_aside(top, _failed_in_folds(unfinished, sweeps))
    else:
        publishing.publish(top, pooled, clips)
        if final:
            write_bundles(top, pooled, corpora[-1], final)
        else:
            remove_bundles(top)
        mirror = mirrors.enter_context(BackgroundMirror(top, pooled))
        write_report(top)
        mirror.conclude(pooled)
    if not pooled.trials and not failed:
        raise UserError("\n".join(["The folds have no result in common.", *pooled.notes]))
    return sweeps


def _train_final(
    folds: list[RunFolder], corpus: Corpus, top: RunFolder, record: Sweep, executor: Executor
) -> FinalModels | None:
    choices = choices_of(folds)
    if not choices or not common_targets([fold.read_sweep() for fold in folds]):
        return None
    log.info("All folds, with the settings that they chose")
    plan = plan_final(choices, corpus, corpus.usable_clips(top.path / "skipped.csv"))
    return conclude_final(top, record, choices, plan, executor.train(plan, top, record.commit, Listener()))


def _failed_in_folds(unfinished: Sweep, sweeps: list[Sweep]) -> Sweep:
    """The record of a cross-validation that is set aside: the trials that failed in its folds."""
    failures = {key: reason for sweep in sweeps for key, reason in sweep.failures.items()}
    failed = [trial for sweep in sweeps for trial in sweep.failed()]
    return unfinished.model_copy(update={"trials": failed, "failures": failures})


def report(out: str | Path) -> Path:
    """Write a run folder's report afresh, and log it to MLflow. Returns the page's path."""
    folder = RunFolder(Path(out).expanduser().resolve())
    sweep = folder.read_sweep()
    with folder.locked(), BackgroundMirror(folder, sweep) as mirror:
        page = write_report(folder, force=True)
        mirror.conclude(sweep)
    return page


def upgrade(models: str | Path) -> list[Path]:
    """Make MLflow serve a bundle, or all of a run folder's, with this version's code. Returns the bundles."""
    folder = RunFolder(Path(models).expanduser().resolve())
    bundles = [folder.path]
    if folder.has_sweep():
        runs = [folder, *folder.folds()]
        bundles = [path for run in runs for path in bundle_paths(run, run.read_sweep()).values()]
    for path in bundles:
        renew_mlflow_files(path)
    return bundles


def dry_run(space: str | Path, overrides: Overrides = (), *, encoding: str | None = None) -> Preview:
    """Check a search space and its data, count the trials and estimate the disk use. Writes nothing."""
    settings = load_space(space, overrides, _as_setting(encoding))
    inputs = Inputs.read(settings.data)
    settings, folds = complete_space(settings, inputs.clips)
    return preview(settings.sweep_settings, _corpora(settings, folds, inputs, remember=False))


def extract(
    manifest: Locations, out: str | Path, overrides: Overrides = (), *, encoding: str | None = None
) -> pd.DataFrame:
    """Fill the feature store at `out` for a manifest's clips. Returns the usable clips."""
    settings = load_space(
        "default", overrides, {"data.manifest": manifest, "store.path": out}, _as_setting(encoding)
    )
    require_lasting({"--out": settings.store.path})
    listing = settings.store.path / FORMAT / "skipped.csv"
    require_replaceable({listing: SKIPPED})
    corpus = open_corpus(settings.corpus_settings, for_sweep=False)
    if not corpus.extraction.tables:
        raise UserError("There is nothing to extract. Name encoder.frames or encoder.speaker.")
    require_space(settings.store.path, corpus.extraction.bytes_needed(missing_shards([corpus])), OTHER_STORE)
    with corpus.extraction.in_use(), Executor(settings.ray) as executor:
        (corpus,) = _extracted([corpus], executor)
        return corpus.usable_clips(listing).drop(columns=KEY_COLUMNS)


def demo(out: str | Path, overrides: Overrides = ()) -> pd.DataFrame:
    """Write a synthetic corpus into `out`, and run both papers' methods and evenvoice's own on it."""
    # The synthesiser's filters take most of a second to import, which other commands should not wait for.
    from evenvoice.corpora.demo import COLUMNS, write_demo_corpus

    folder = RunFolder(Path(out).expanduser().resolve())
    require_lasting({"--out": folder.path})
    folder.require_unshared(())
    corpus = folder.path / "synthetic-corpus"
    layout = Layout.of_csv("synthetic manifest", lambda columns: columns == COLUMNS)
    require_replaceable({corpus / "manifest.csv": layout})
    manifest = write_demo_corpus(corpus)
    return _run(load_space("demo", {"data.manifest": manifest}, overrides), folder)
