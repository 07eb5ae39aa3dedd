"""Which bundle a folder stands for: itself, or for a run folder the one that validation recommends."""

import logging
from pathlib import Path

from evenvoice.bundles.format import DESCRIPTION
from evenvoice.bundles.writing import bundle_path, bundle_paths
from evenvoice.errors import UserError
from evenvoice.results.folder import RunFolder, Trial
from evenvoice.results.recommendation import Recommendation, recommend

log = logging.getLogger(__name__)


def find_bundle(path: Path, to_calibrate: bool = False) -> Path:
    if path.name == DESCRIPTION and path.is_file():
        return path.parent
    if not path.is_dir():
        raise UserError(f"There is no model folder {path}. Give a run folder, or a folder in its models/.")
    folder = RunFolder(path)
    if (path / DESCRIPTION).exists() or not folder.has_sweep():
        return path
    for note in folder.attempt_notes():
        log.warning(note)
    sweep = folder.read_sweep()
    bundles = bundle_paths(folder, sweep)
    if not bundles and (in_folds := sorted(path.glob("folds/*/models"))):
        raise UserError(f"{path} has a model for each fold. Give one fold, such as {in_folds[0].parent}.")
    recommendation = recommend(folder, sweep)
    # A calibrated model's figures are for many clips of each voice, which a job may not have.
    if not (recommendation and (trial := recommendation.first(bundles, needs_several_clips=to_calibrate))):
        raise UserError(
            f"{path} has no {'calibrated' if to_calibrate else 'emotion'} model in models/. "
            "Finish a sweep that trains one, or name a bundle."
        )
    log.info("Using %s%s", bundles[trial.key], _why(folder, recommendation, trial, to_calibrate))
    return bundles[trial.key]


def _why(folder: RunFolder, recommendation: Recommendation, trial: Trial, to_calibrate: bool) -> str:
    best, lone = recommendation.best.trial, recommendation.for_lone_clips.trial
    recommended = f"Validation recommends {bundle_path(folder, best).name}"
    if trial == best:
        return ", which validation recommends."
    if to_calibrate:
        return f", because calibration was asked for. {recommended}."
    if trial == lone:
        return (
            f", which suits a lone clip. {recommended}, but that needs tens of clips of each speaker. "
            f"If you have them, name that model, or give --calibrate {recommendation.calibrate_by}."
        )
    return f", because {bundle_path(folder, lone).name} is not in models/."
