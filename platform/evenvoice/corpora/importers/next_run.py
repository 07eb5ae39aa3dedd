"""The `evenvoice run` command that an import suggests. It suggests none that could not train."""

from pathlib import Path

import pandas as pd
import yaml

from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.manifest import optional_column, speakers_in_several_splits


def why_no_run(draft: Draft, manifest: pd.DataFrame) -> str:
    """A note on why no run could train on the manifest, or ""."""
    labels, split = manifest[_targets(draft, manifest)], optional_column(manifest, "split")
    if labels.columns.empty:
        if draft.needs_labels or "split" not in manifest:
            return "No emotion model can train without labels. `predict`, `embed` and `index` take this file."
        return ""
    if "split" not in manifest:
        # Clips without speakers are split by the run.
        return "Without a split there is nothing to train." if "speaker" in manifest else ""
    # A run takes a missing valid split out of train.
    for name in ("train", "valid") if split.eq("valid").any() else ("train",):
        if (labels[split == name].nunique() < 2).all():
            return f"No run can train on this: the {name} split needs two different labels or more."
    # A test split without any label is not scored.
    if labels[split == "test"].count().max() == 1:
        return "No run can train on this: a test split needs two labelled clips or more."
    return ""


def next_run(draft: Draft, manifest: pd.DataFrame, out: Path) -> list[str]:
    space = "paper" if draft.is_published else "default"
    command = ["evenvoice", "run", space, "--out", f"runs/{out.stem}", f"data.manifest={out}"]
    if set(targets := _targets(draft, manifest)) - set(DEFAULT_TARGETS):
        names = yaml.safe_dump(targets, default_flow_style=True, allow_unicode=True, width=float("inf"))
        command.append(f"data.targets={names.strip()}")
    if draft.is_published and speakers_in_several_splits(manifest):
        command.append("data.shared_speakers=true")
    return command


def _targets(draft: Draft, manifest: pd.DataFrame) -> list[str]:
    return [name for name in draft.targets if name in manifest]
