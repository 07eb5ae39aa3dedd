"""Which bundle a folder stands for: itself, or for a run folder its most accurate model on validation."""

import logging
from pathlib import Path

import pandas as pd

from evenvoice.bundles.format import DESCRIPTION, EmotionBundle, read_description
from evenvoice.bundles.writing import bundle_paths
from evenvoice.emotion.selection import accuracy_key
from evenvoice.errors import UserError
from evenvoice.results.folder import RunFolder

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
    found = {own: read_description(own) for own in bundle_paths(folder, folder.read_sweep()).values()}
    rows = [
        (own, bundle.params["variant"], bundle.figures.get(accuracy_key(bundle.figures)))
        for own, bundle in found.items()
        if isinstance(bundle, EmotionBundle)
    ]
    models = pd.DataFrame(rows, columns=["path", "variant", "accuracy"]).dropna()
    if models.empty and (in_folds := sorted(path.glob("folds/*/models"))):
        raise UserError(f"{path} has a model for each fold. Give one fold, such as {in_folds[0].parent}.")
    # A calibrated model's figures are for many clips of each voice, which a job may not have.
    fitting = models[(models["variant"] == "calibrated") == to_calibrate]
    if fitting.empty:
        raise UserError(
            f"{path} has no {'calibrated' if to_calibrate else 'emotion'} model in models/. "
            "Finish a sweep that trains one, or name a bundle."
        )
    variant = fitting.groupby("variant")["accuracy"].mean().idxmax()
    best = fitting.loc[fitting["accuracy"][fitting["variant"] == variant].idxmax()]
    others = ", ".join(name for name in models["variant"].unique() if name != variant)
    log.info(
        "Using %s, chosen by validation %s alone (%.3f).%s",
        best["path"],
        "accuracy" if folder.read_sweep().classes else "CCC",
        best["accuracy"],
        f" Beside it are: {others}." if others else "",
    )
    return best["path"]
