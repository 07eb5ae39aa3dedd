"""The whole audit of one model."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pydantic_core

from evenvoice.audit.clips import AuditedClips
from evenvoice.audit.columns import MOST_GROUP_COLUMNS, default_min_clips, group_columns, is_too_wide
from evenvoice.audit.estimates import MEAN
from evenvoice.audit.groups import Service, service
from evenvoice.audit.inputs import read_predictions
from evenvoice.audit.scores import Scores, confusions, score
from evenvoice.audit.shrinking import Comparison, Shrinking, Shrunk
from evenvoice.corpora.columns import present_name
from evenvoice.corpora.manifest import is_synthetic
from evenvoice.errors import UserError
from evenvoice.locations import Locations, all_located
from evenvoice.metrics.discrimination import PAPER_MIN_CLIPS

_CCC_SHARES = (0.99, 0.95, 0.9)


@dataclass(frozen=True, repr=False)
class Audit(Scores):
    clips: int
    seeds: int
    targets: list[str]
    synthetic: bool
    voice: str | None
    """The column of `shrinking` and `comparison`: speaker, or cluster without it."""
    min_clips: int
    notes: list[str]
    shrinking: list[Shrunk]
    """What merely shrinking these predictions would do to their discrimination."""
    comparison: Comparison | None
    groups: dict[str, Service]
    confusion: dict[str, pd.DataFrame]
    """For each target of categories, the clips of each class (rows) that are taken for each (columns)."""

    def __repr__(self) -> str:
        accuracy = f"UAR {self.uar[MEAN].value:.3f}, " if self.uar else ""
        accuracy += f"CCC {self.ccc[MEAN].value:.3f}"
        return f"<Audit of {self.clips:,} clips: {accuracy}, D by {list(self.groups)}>"

    def to_json(self) -> str:
        """Strict JSON in ASCII, with null for what is undefined."""
        compact = pydantic_core.to_json(
            self, inf_nan_mode="null", fallback=lambda table: table.to_dict("records")
        )
        return json.dumps(json.loads(compact))


def audit(
    predictions: Locations,
    baseline: Locations = (),
    by: Sequence[str] = (),
    min_clips: int | None = None,
    *,
    encoding: str | None = None,
    categories: Sequence[str] = (),
) -> Audit:
    """Audit a table, as a file or a DataFrame, with columns such as id, speaker, valence and valence_pred.

    Several tables are seeds of one model, and their figures are averaged. With the tables of a `baseline`
    on the same clips, it also says whether the model beats shrinking that baseline. `by` names the group
    columns. Groups under `min_clips` are left out. By default that is 32, 16 or 8, by the rule of a sweep,
    or 1 if no two speakers have that many. `encoding` is that of CSV files which are not UTF-8.
    `categories` names the targets whose numbers are classes.
    """
    own, others = all_located(predictions), all_located(baseline, "baseline DataFrame")
    if not own:
        raise UserError("No table is given. Name a CSV or Parquet file of predictions.")
    if min_clips is not None and min_clips < 1:
        raise UserError(f"min_clips is {min_clips}. Give 1 or more.")
    tables = read_predictions([*own, *others], encoding, categories)
    model, reference = np.split(tables.predictions, [len(own)], axis=1)
    groups = group_columns(tables.columns, [present_name(tables.columns, name) for name in by])
    notes = list(tables.notes)
    if not by and is_too_wide(tables.columns):
        notes.append(
            f"The table is wide, so fractional numbers are not grouped, and at most {MOST_GROUP_COLUMNS} "
            "other columns are. Name the ones that you need with --by."
        )
    if min_clips is None:
        min_clips = default_min_clips(tables.labels, groups)
        if min_clips == 1:
            notes.append(f"No two groups have {PAPER_MIN_CLIPS} clips, so all are scored. Mind the floor.")
        elif min_clips < PAPER_MIN_CLIPS:
            notes.append(
                f"Groups count from {min_clips} clips, and the paper's from {PAPER_MIN_CLIPS} (--min-clips)."
            )
    clips = AuditedClips(tables.labels, groups, min_clips, tables.targets)
    voice = clips.voice if clips.voice in clips.compared else None
    if others and not voice:
        raise UserError(f"{own[0]} needs two speakers of {min_clips} clips to be compared with a baseline.")
    shrinking = Shrinking(clips, model, voice) if voice else None
    return Audit(
        **vars(score(clips, model, clips.compared)),
        clips=len(model),
        seeds=len(own),
        targets=clips.targets.names,
        synthetic=is_synthetic(tables.columns),
        voice=voice,
        min_clips=min_clips,
        notes=[*notes, *_group_notes(clips), *clips.notes(), *_scale_notes(clips, model)],
        shrinking=[shrinking.keeping(share) for share in _CCC_SHARES] if shrinking else [],
        comparison=Shrinking(clips, reference, voice).compare(model) if others and voice else None,
        groups={column: service(clips, model, column) for column in clips.compared},
        confusion=confusions(clips, model),
    )


def _group_notes(clips: AuditedClips) -> Iterator[str]:
    if clips.voice != "speaker":
        yield "There are no speaker ids" + (", so clusters stand in for speakers." if clips.voice else ".")
    for name, grouping in clips.groupings.items():
        if grouping.count < 2:
            yield f"{name} is left out: no two of its groups have {clips.min_clips} clips (--min-clips)."
        elif unnamed := np.count_nonzero(grouping.codes < 0):
            yield f"{unnamed:,} clips have no {name}, and are left out of the figures by {name}."


def _scale_notes(clips: AuditedClips, predictions: np.ndarray) -> Iterator[str]:
    deviations = np.nanstd(clips.labels, axis=(0, 1))
    offsets = np.abs(np.nanmean(predictions - clips.labels, axis=(0, 1)))
    deviations, offsets = clips.targets.by_target(deviations), clips.targets.by_target(offsets)
    for target, deviation, offset in zip(clips.targets.names, deviations, offsets, strict=True):
        if offset > 2 * deviation > 0 and target in clips.targets.scales:
            yield f"{target}: the predictions lie {offset:.3g} from the labels. Are both on the same scale?"
    if deviations.max() > 5 * deviations.min():
        yield "The targets' scales differ, so the widest rules any mean of D over them."
