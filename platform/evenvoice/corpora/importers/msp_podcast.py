"""MSP-Podcast (Lotfian and Busso, 2019), with its own splits and the fairness paper's choice of speakers."""

from pathlib import Path

import pandas as pd

from evenvoice import register
from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.importers.layouts import (
    audio_table,
    find,
    is_in,
    last_part,
    without_suffix,
    wrong_root,
)
from evenvoice.corpora.importers.votes import EMOTION, category_columns, share_columns
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.manifest import typed_clips
from evenvoice.corpora.scales import Scale
from evenvoice.corpora.spellings import splits_and_test_sets
from evenvoice.corpora.tables import read_table

SCALE = Scale(1, 7)
PAPER_MIN_CLIPS = 32
LABEL_FILES = ("Labels/labels_consensus.csv", "Labels/labels_concensus.csv")
COLUMNS = {
    "filename": "id",
    "spkrid": "speaker",
    "gender": "gender",
    "split_set": "split",
    "emoval": "valence",
    "emoact": "arousal",
    "emodom": "dominance",
}
VOTES_FILE = "labels_detailed.csv"
# By their letters in the consensus. X (no agreement) and O (other) are no class.
CLASSES = {
    **{"A": "anger", "C": "contempt", "D": "disgust", "F": "fear"},
    **{"H": "happy", "N": "neutral", "S": "sad", "U": "surprise"},
}


@register.importer("msp-podcast")
def import_msp_podcast(root: Path, *, min_clips: int = PAPER_MIN_CLIPS, encoding: str | None = None) -> Draft:
    """Keeps the known speakers with `min_clips` labelled clips or more. 0 keeps every labelled clip."""
    labels, audio = find(root, *LABEL_FILES), find(root, "Audios", "Audio")
    if not labels or not audio:
        raise wrong_root(root, "MSP-Podcast", f"Audios/ and {LABEL_FILES[0]}")
    consensus = read_table(labels, list(COLUMNS), encoding=encoding)
    table = consensus[list(COLUMNS)].rename(columns=COLUMNS)
    table["split"], table["test_set"] = splits_and_test_sets(table["split"])
    files = audio_table(audio).assign(id=lambda files: last_part(files["stem"]))
    clips = typed_clips(table, labels, SCALE).assign(id=without_suffix(table["id"]))
    clips["path"] = clips["id"].map(files.drop_duplicates("id").set_index("id")["path"])
    if "emoclass" in consensus:
        clips = clips.assign(**category_columns(EMOTION, consensus["emoclass"].str.upper().map(CLASSES)))

    draft = Draft(clips, [labels], has_rows=True, is_published=True)
    _add_vote_shares(draft, find(labels.parent, VOTES_FILE), encoding)
    no_labels = "the clip has no labels, as in Test3"
    draft.list_dropped(files.loc[~is_in(files["id"], clips["id"]), ["id", "path"]], no_labels)
    draft.drop(clips[list(DEFAULT_TARGETS)].isna().all(axis=1), no_labels)
    if min_clips > 0:
        draft.drop(draft.clips["speaker"].isna(), "the speaker is unknown (--min-clips 0 keeps it)")
        counts = draft.clips.groupby("speaker")["id"].transform("size")
        draft.drop(counts < min_clips, f"the speaker has fewer than {min_clips} clips (--min-clips)")
    return draft


def _add_vote_shares(draft: Draft, path: Path | None, encoding: str | None) -> None:
    """From each worker's primary emotion, which has a column of its own or is a field of `EmoDetail`."""
    table = read_table(path, likely=["filename"], encoding=encoding) if path else pd.DataFrame()
    if "emodetail" in table:
        table["emoclass_major"] = table["emodetail"].str.replace(r"^[^;]*;\s*", "", regex=True)
    if not path or not {"filename", "emoclass_major"} <= set(table):
        draft.notes.append(f"There are no vote shares: they need the workers' emotions in {VOTES_FILE}.")
        return
    by_start = {name[:3]: name for name in CLASSES.values()}
    classes = table["emoclass_major"].str[:3].str.lower().map(by_start | {"oth": "other"})
    votes = classes.groupby(without_suffix(table["filename"])).value_counts().unstack(fill_value=0)
    votes = votes.reindex(index=draft.clips["id"], columns=[*by_start.values(), "other"], fill_value=0)
    draft.clips = draft.clips.assign(**share_columns(votes.set_axis(draft.clips.index)))
    draft.sources.append(path)
