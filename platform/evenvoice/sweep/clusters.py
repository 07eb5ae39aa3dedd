"""Pseudo-speakers, kept in the store so that a second sweep need not find them again."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from evenvoice.clustering.pseudo_speakers import ClusterSettings, PseudoSpeakers, find_pseudo_speakers
from evenvoice.store.atomic import replacing
from evenvoice.store.digests import digest
from evenvoice.store.embeddings import Embeddings
from evenvoice.store.features import FORMAT


def stored_pseudo_speakers(embeddings: Embeddings, settings: ClusterSettings, store: Path) -> PseudoSpeakers:
    key = digest(embeddings.ids, embeddings.vectors, embeddings.splits, settings.model_dump())
    path = store / FORMAT / "clusters" / f"{key}.npy"
    with suppress(OSError, ValueError, EOFError):
        labels, reassigned = np.load(path)
        return PseudoSpeakers(labels, reassigned.astype(bool))
    found = find_pseudo_speakers(embeddings, settings)
    with suppress(OSError), replacing(path) as draft, draft.open("wb") as file:
        np.save(file, np.stack([found.labels, found.reassigned]))
    return found
