"""Features that were made elsewhere, such as openSMILE's: a row a clip, in the place of audio and encoder."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenvoice.store.digests import digest
from evenvoice.store.embeddings import Embeddings

NO_ROW = "data.features has no row with its id"
TELLING_WIDTH = 16
"""With this many features, two clips that have the same row are the same clip. With fewer it may be luck."""


@dataclass(frozen=True)
class GivenFeatures:
    """Stands in for the `StoredFeatures` of some clips."""

    vectors: np.ndarray

    @classmethod
    def of(cls, clips: pd.DataFrame, features: Embeddings) -> "GivenFeatures":
        return cls(features.vectors[pd.Index(features.ids).get_indexer(clips["id"])])

    def read(self, layers: tuple[int, ...], pooled: bool) -> list[np.ndarray]:
        return list(self.vectors[:, None])


def with_feature_keys(clips: pd.DataFrame, features: Embeddings) -> pd.DataFrame:
    """As `with_keys` does for audio: a clip's key names the content of its row."""
    rows = pd.Index(features.ids).get_indexer(clips["id"])
    keys = [digest(features.vectors[row]) if row >= 0 else "" for row in rows]
    return clips.assign(_key=keys, _bytes=0, _problem=np.where(rows < 0, NO_ROW, ""))


def clips_of(rows: Embeddings) -> pd.DataFrame:
    """In the place of a manifest: the ids, speakers and splits in a file of features or embeddings."""
    columns = {"id": rows.ids, "speaker": rows.speakers, "split": rows.splits}
    return pd.DataFrame(columns, dtype="str").replace("", None).dropna(axis="columns", how="all")
