"""Writes a sweep's selected models into the run folder's models/."""

import shutil
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from evenvoice.bundles import mlmodel
from evenvoice.bundles.card import data_facts, model_card
from evenvoice.bundles.descriptions import Describer
from evenvoice.bundles.format import CARD, DESCRIPTION, WEIGHTS, Bundle, read_description, require_intact
from evenvoice.dataset.corpus import Corpus
from evenvoice.errors import UserError
from evenvoice.results.code_choice import ChosenCode, chosen_codes, code_reason, recommended_code
from evenvoice.results.cross_validation import FinalModels
from evenvoice.results.folder import RunFolder, Sweep, Trial
from evenvoice.results.recommendation import Recommendation, recommend
from evenvoice.results.robustness import stored_robustness
from evenvoice.results.winners import winning_settings
from evenvoice.store.atomic import write_bytes
from evenvoice.store.digests import file_digest
from evenvoice.store.results import serialised

_UNFINISHED = ".unfinished"


def bundle_path(folder: RunFolder, trial: Trial) -> Path:
    """Where a selected trial's bundle is. FAISS's codecs keep no weights, and so have none."""
    params = trial.params
    name = params["variant"] if trial.kind == "emotion" else f"{params['method']}-{params['bits']}bits"
    return folder.path / "models" / f"{name}-seed{params['seed']}"


def bundle_paths(folder: RunFolder, sweep: Sweep) -> dict[str, Path]:
    """By trial key, the bundles that are on disk and are of the sweep's selected trials."""
    paths = {}
    for trial in sweep.chosen():
        with suppress(UserError):
            if read_description(path := bundle_path(folder, trial)).trial == trial.key:
                paths[trial.key] = path
    return paths


def write_bundles(folder: RunFolder, sweep: Sweep, corpus: Corpus, final: FinalModels | None = None) -> None:
    """Bring models/ up to date with a concluded sweep. The caller holds the folder's lock.

    A bundle's description is written last, so one that a killed run leaves half written is never loaded.
    Whatever else a user keeps in a bundle's folder stays.
    For a cross-validation, the bundles have the weights of the `final` models and the figures of the sweep.
    """
    shutil.rmtree(folder.path / "models" / _UNFINISHED, ignore_errors=True)
    describer = Describer(folder, sweep, corpus, final)
    wanted = {bundle_path(folder, trial): trial for trial in sweep.chosen() if describer.has_weights(trial)}
    facts = data_facts(describer.clips, sweep, corpus.settings.data) if wanted else {}
    recommendation, code = recommend(folder, sweep), recommended_code(chosen_codes(folder, sweep))
    contested = folder.folds()[0].read_sweep() if final else sweep
    robustness = stored_robustness(folder, sweep)
    for path, trial in wanted.items():
        bundle = describer.describe(trial, path.name)
        won = winning_settings(contested, trial.model_copy(update={"params": bundle.params}))
        advice = _advice(folder, trial, recommendation, code)
        card = model_card(
            bundle, facts | {"won": won, "advice": advice, "robustness": robustness.get(trial.key)}
        )
        files = mlmodel.files(bundle) | {CARD: card.encode()}
        if not _is_current(path, bundle, files):
            _write(path, bundle, files | {WEIGHTS: serialised(describer.weights(trial))})
    remove_bundles(folder, keep=wanted)


def renew_mlflow_files(path: Path) -> None:
    """Put this version's source and requirements into a bundle, whose weights and description stay."""
    for name, content in mlmodel.files(read_description(path)).items():
        write_bytes(path / name, content)


def remove_bundles(folder: RunFolder, keep: Container[Path] = ()) -> None:
    for path in (folder.path / "models").glob("*-seed*"):
        if path not in keep and _is_ours(folder, path):
            _remove(path)


def _advice(
    folder: RunFolder, trial: Trial, recommendation: Recommendation | None, code: ChosenCode | None
) -> str:
    """For a trial's card: whether validation recommends it, or which model it does."""

    def named(other: Trial) -> str:
        return "this model" if other == trial else bundle_path(folder, other).name

    if trial.kind == "codes":
        return f"Its sweep recommends {named(code.trials[0])}. {code_reason(code)}" if code else ""
    if not recommendation:
        return ""
    best, lone = recommendation.best, recommendation.for_lone_clips
    return f"Its sweep recommends {named(best.trial)}. {best.reason}" + recommendation.differs * (
        f" It needs several clips of each speaker, so for a lone clip use {named(lone.trial)}."
    )


def _is_ours(folder: RunFolder, path: Path) -> bool:
    """A copy under another name is the user's. So is a link, and a model from another run."""
    try:
        bundle = read_description(path)
    except UserError:
        return False
    return bundle.name == path.name and not path.is_symlink() and folder.has_trial(bundle.trial)


def _is_current(path: Path, bundle: Bundle, files: dict[str, bytes]) -> bool:
    try:
        found = read_description(path)
        require_intact(path, found)
        same_files = all((path / name).read_bytes() == content for name, content in files.items())
    except (UserError, OSError):
        return False
    return same_files and found.model_copy(update={"weights_digest": ""}) == bundle


def _write(path: Path, bundle: Bundle, files: dict[str, bytes]) -> None:
    draft = path.parent / _UNFINISHED
    draft.mkdir(parents=True)
    for name, content in files.items():
        (draft / name).write_bytes(content)
    described = bundle.model_copy(update={"weights_digest": file_digest(draft / WEIGHTS)})
    (draft / DESCRIPTION).write_text(described.model_dump_json(indent=1), encoding="utf-8")
    path.mkdir(exist_ok=True)
    (path / DESCRIPTION).unlink(missing_ok=True)
    for name in *files, DESCRIPTION:
        (draft / name).replace(path / name)
    draft.rmdir()


def _remove(path: Path) -> None:
    """The description goes last, so that the next run knows what an interrupted one left."""
    for name in sorted(mlmodel.ALL_FILES, key=lambda name: (name != WEIGHTS, name == DESCRIPTION)):
        (path / name).unlink(missing_ok=True)
    with suppress(OSError):
        path.rmdir()
