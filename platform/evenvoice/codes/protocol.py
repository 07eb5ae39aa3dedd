"""Which clips train a code, which enrol a speaker and which are queries."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenvoice.corpora.manifest import ENROLMENT_CLIPS, RETRIEVAL_SPLITS, SPLITS
from evenvoice.errors import UserError
from evenvoice.store.digests import digest
from evenvoice.store.embeddings import Embeddings
from evenvoice.store.vectors import unit_embeddings

HELD_OUT_SHARE = 0.1
FEWEST_HELD_OUT = 4
_DIGEST_ROWS = 65_536


@dataclass(frozen=True, eq=False)
class RetrievalTask:
    gallery: np.ndarray
    """A row a speaker: the mean of the enrolment clips."""
    queries: np.ndarray
    targets: np.ndarray
    """The gallery row of each query's speaker."""


@dataclass(frozen=True, eq=False)
class RetrievalSets:
    """Every clip was scaled to unit length, and then had the training mean subtracted."""

    mean: np.ndarray
    train: np.ndarray
    train_speakers: np.ndarray
    """Empty text stands for an unknown speaker."""
    valid: RetrievalTask
    test: RetrievalTask
    fingerprint: str

    @property
    def dimension(self) -> int:
        return len(self.mean)


def retrieval_sets(embeddings: Embeddings) -> RetrievalSets:
    """Test on the `enroll` and `query` splits, or else on `test` with three enrolment clips a speaker.

    Validation uses speakers that the codes are not trained on: those of the `valid` split if it has
    speakers of its own, or else a tenth of the training speakers.
    """
    speakers, splits = embeddings.speakers, embeddings.splits
    if speakers is None or not (speakers != "").any():
        raise UserError("Retrieval needs speaker ids, and these clips have none.")
    if splits is None or not (splits == "train").any():
        raise UserError(
            "No clip is in a `train` split. Retrieval needs one, and either `test` or `enroll` and `query`."
        )
    # Hashes ignore the rows' order, and unlike sorted ids they do not enrol three takes of one session.
    order = np.lexsort((embeddings.ids, pd.util.hash_array(embeddings.ids.astype(object))))
    rows = {name: order[splits[order] == name] for name in SPLITS}

    test_rows = _test_rows(rows, speakers, embeddings.ids)
    train_rows, valid_rows = _hold_out(rows, speakers)
    train = unit_embeddings(embeddings.vectors[train_rows])
    if not np.ptp(train, axis=0).any():
        raise UserError("All training embeddings are the same, so no code can be learnt from them.")
    mean = train.mean(axis=0, dtype=np.float64).astype(np.float32)
    train -= mean
    valid = _task(embeddings.vectors, speakers, mean, *_enrol(valid_rows, speakers))
    test = _task(embeddings.vectors, speakers, mean, *test_rows)
    train_blocks = [train[start : start + _DIGEST_ROWS] for start in range(0, len(train), _DIGEST_ROWS)]
    train_speakers = speakers[train_rows]
    groups = np.where(train_speakers == "", -1, pd.factorize(train_speakers)[0])
    fingerprint = digest(mean, groups, *train_blocks, *vars(valid).values(), *vars(test).values())
    return RetrievalSets(mean, train, train_speakers, valid, test, fingerprint)


def _test_rows(
    rows: dict[str, np.ndarray], speakers: np.ndarray, ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    enrolment, queries = rows["enroll"], rows["query"]
    if not len(enrolment) and not len(queries):
        if len(_enrollable(speakers[rows["test"]])) < 2:
            raise UserError(
                f"Retrieval needs two `test` speakers with more than {ENROLMENT_CLIPS} clips each, "
                "or `enroll` and `query` splits."
            )
        return _enrol(rows["test"], speakers)
    for name in RETRIEVAL_SPLITS:
        if not len(rows[name]):
            raise UserError(f"Retrieval needs both `enroll` and `query` clips, and no clip is in `{name}`.")
        if len(unknown := rows[name][speakers[rows[name]] == ""]):
            raise UserError(f"The `{name}` clip {ids[unknown[0]]} has no speaker. Give it one, or remove it.")
    if len(strangers := queries[~np.isin(speakers[queries], speakers[enrolment])]):
        raise UserError(
            f"The `query` clip {ids[strangers[0]]} is by speaker {speakers[strangers[0]]}, "
            "who has no `enroll` clip. Enrol that speaker, or remove the clip."
        )
    if len(np.unique(speakers[enrolment])) < 2:
        raise UserError("Retrieval needs two speakers, and the `enroll` split has one.")
    return enrolment, queries


def _hold_out(rows: dict[str, np.ndarray], speakers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the validation rows, which have no speaker in common."""
    train = rows["train"]
    training_speakers = np.unique(speakers[train])
    unseen = rows["valid"][~np.isin(speakers[rows["valid"]], training_speakers)]
    if len(_enrollable(speakers[unseen])) >= 2:
        return train, unseen
    candidates = _enrollable(speakers[train])
    wanted = max(FEWEST_HELD_OUT, round(HELD_OUT_SHARE * len(training_speakers)))
    held_out = np.random.default_rng(0).permutation(candidates)[: min(wanted, len(training_speakers) // 2)]
    if len(held_out) < 2:
        raise UserError(
            f"Choosing a code needs two validation speakers with more than {ENROLMENT_CLIPS} clips each. "
            "Add a `valid` split of other speakers, or have four such speakers in `train`."
        )
    is_held_out = np.isin(speakers[train], held_out)
    return train[~is_held_out], train[is_held_out]


def _enrollable(speakers: np.ndarray) -> np.ndarray:
    """The known speakers who have a query left after enrolment."""
    names, clips = np.unique(speakers[speakers != ""], return_counts=True)
    return names[clips > ENROLMENT_CLIPS]


def _enrol(rows: np.ndarray, speakers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each known speaker's first clips, and the rest. A speaker with few clips is only in the gallery."""
    rows = rows[speakers[rows] != ""]
    enrolled = pd.Series(rows).groupby(speakers[rows]).cumcount().to_numpy() < ENROLMENT_CLIPS
    return rows[enrolled], rows[~enrolled]


def _task(
    vectors: np.ndarray, speakers: np.ndarray, mean: np.ndarray, enrolment: np.ndarray, queries: np.ndarray
) -> RetrievalTask:
    gallery = pd.DataFrame(unit_embeddings(vectors[enrolment]) - mean).groupby(speakers[enrolment]).mean()
    return RetrievalTask(
        gallery=np.ascontiguousarray(gallery, dtype=np.float32),
        queries=unit_embeddings(vectors[queries]) - mean,
        targets=gallery.index.get_indexer(speakers[queries]),
    )
