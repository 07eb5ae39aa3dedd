"""What an import tells its user."""

import math
import shlex
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from evenvoice.corpora.importers.draft import Agreement
from evenvoice.corpora.manifest import SPLITS, speakers_in_several_splits

NO_SPLIT = "none"
NAMES_SHOWN = 10


@dataclass(frozen=True, kw_only=True, repr=False)
class Imported:
    manifest: pd.DataFrame
    path: Path
    splits: pd.DataFrame
    """The columns split, speakers, clips and hours."""
    hours_are_estimated: bool
    dropped: pd.DataFrame
    """The columns id, path, row and reason. `dropped_path` holds them, if there are any."""
    dropped_path: Path
    shared_speakers: list[str]
    """Those in more than one of train, valid and test."""
    notes: list[str]
    agreement: dict[str, Agreement]
    """For each target that has several raters."""
    next_command: list[str]
    """Empty if no run could train on the manifest."""

    def __repr__(self) -> str:
        splits = self.splits.rename(
            columns={"hours": "hours (estimated)"} if self.hours_are_estimated else {}
        )
        counts = dict.fromkeys(["speakers", "clips"], "{:,}".format)
        lines = [
            splits.to_string(index=False, formatters=counts, float_format="{:,.2f}".format, na_rep="unknown")
        ]
        if len(self.dropped):
            lines += ["", f"Dropped, and listed in {self.dropped_path}:"]
            lines += [
                f"{count:>9,}  {reason}" for reason, count in self.dropped["reason"].value_counts().items()
            ]
        if self.agreement:
            lines += ["", *(f"{name}: {_agreement_text(own)}" for name, own in self.agreement.items())]
        lines += ["", *self.notes, f"Wrote {self.path}."]
        following = f" Next:\n\n    {shlex.join(self.next_command)}" if self.next_command else ""
        return "\n".join(lines) + following


def _agreement_text(found: Agreement) -> str:
    count = f"{found.ratings_a_clip:.3g} ratings a clip"
    if not math.isnan(found.kappa):
        return f"{count}, and their agreement beyond chance is {found.kappa:.2f} (Fleiss's kappa)."
    if math.isnan(found.reliability):
        return f"{count}. The raters' agreement needs clips with two ratings, and labels that differ."
    return (
        f"{count}, whose mean has a reliability of {found.reliability:.2f}. "
        f"So the ceiling for a model's CCC is {found.ceiling:.2f}."
    )


def summarise(manifest: pd.DataFrame, seconds: pd.Series) -> pd.DataFrame:
    """A row for each split that has clips, and after `test` for each test set."""
    clips = manifest.reindex(columns=["split", "test_set", "speaker"]).astype("str").assign(seconds=seconds)
    clips["split"] = clips["split"].fillna(NO_SPLIT)
    rows = []
    for split in *SPLITS, NO_SPLIT:
        if len(own := clips[clips["split"] == split]):
            for name, part in (
                (split, own),
                *((f"{split}/{name}", part) for name, part in own.groupby("test_set")),
            ):
                rows.append(
                    (name, part["speaker"].nunique(), len(part), part["seconds"].sum(skipna=False) / 3600)
                )
    return pd.DataFrame(rows, columns=["split", "speakers", "clips", "hours"])


def overlap_notes(manifest: pd.DataFrame, is_meant: bool) -> list[str]:
    """On the speakers who are in two splits that should not share any."""
    clips = manifest.reindex(columns=["speaker", "split"]).dropna().drop_duplicates()
    notes = []
    if shared := speakers_in_several_splits(clips):
        way_on = "" if is_meant else " A run refuses this: mend the split, or add data.shared_speakers=true."
        notes.append(f"Speakers in more than one of train, valid and test {_listed(shared)}{way_on}")
    trained, enrolled = (set(clips["speaker"][clips["split"] == split]) for split in ("train", "enroll"))
    if trained & enrolled:
        notes.append(f"Speakers in both train and enroll {_listed(sorted(trained & enrolled))}")
    return notes or (["No speaker is in two splits that should be apart."] if len(clips) else [])


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return f"({len(names):,}): {', '.join(names[:NAMES_SHOWN])}{more}."
