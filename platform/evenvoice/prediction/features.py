"""Predicting with a model that was trained on given features, and reads no audio."""

from pathlib import Path

import pandas as pd

from evenvoice.bundles.feature_model import FeatureModel
from evenvoice.bundles.outputs import PREDICTIONS, refuse_added_columns, report_skipped, skipped_listing
from evenvoice.config.options import Options
from evenvoice.corpora.inputs import is_manifest
from evenvoice.corpora.manifest import read_manifest
from evenvoice.dataset.checks import with_own_names_free
from evenvoice.dataset.given_features import read_features
from evenvoice.errors import UserError
from evenvoice.locations import is_on_disk
from evenvoice.runtime.jobs import require_lasting
from evenvoice.store.embeddings import holds_embeddings, read_embeddings
from evenvoice.store.outputs import SKIPPED, require_writable
from evenvoice.store.tables import write_csv


def predict_from_features(
    model: FeatureModel,
    inputs: list[Path],
    out: Path | None,
    options: Options,
    calibrate: str | None,
    encoding: str | None,
) -> pd.DataFrame:
    files = [path for path in inputs if is_on_disk(path) and holds_embeddings(path)]
    manifests = [path for path in inputs if path not in files]
    files += [options.features] if options.features else []
    if len(files) != 1 or not all(map(is_manifest, manifests)):
        raise UserError(f"{model.needs} Give their file as data.features=FILE, and any manifests.")
    features, targets = read_features(files[0], encoding, names=model.bundle.feature_names), model.targets
    if manifests:
        clips = read_manifest(
            manifests, encoding, targets=targets.names, categories=targets.classes, needs_audio=False
        )
    else:
        clips = pd.DataFrame({"id": features.ids})
    clips = with_own_names_free(clips)
    if out:
        require_lasting({"--out": out})
        require_writable({out: PREDICTIONS, skipped_listing(out): SKIPPED}, [*manifests, *files])
        refuse_added_columns(out, clips)
    problems = features.problems(clips)
    report_skipped(clips, problems, out, has_result=bool((problems == "").any()))
    given = read_embeddings(options.embeddings) if options.embeddings else None
    table = model.rate(clips[problems == ""], features, calibrate, given)
    if out:
        write_csv(table, out)
    return table
