"""A bundle that was trained on `data.features`, loaded: from such features to predictions."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from evenvoice.bundles import calibration
from evenvoice.bundles.rater import Rater
from evenvoice.corpora.csv_cells import column_name
from evenvoice.dataset.given_features import GivenFeatures
from evenvoice.errors import UserError
from evenvoice.store.embeddings import Embeddings

if TYPE_CHECKING:
    from evenvoice.bundles.network import Network


class FeatureModel(Rater):
    def predict(
        self,
        features: ArrayLike,
        *,
        calibrate: str | None = None,
        ids: Sequence[str] | None = None,
        speakers: Sequence[str | None] | None = None,
    ) -> pd.DataFrame:
        """`id` and the predictions for clips × features, whose columns are in the order of training.

        A DataFrame's columns are matched by name, if the model was trained on a table.
        """
        if isinstance(features, pd.DataFrame) and (names := list(self.bundle.feature_names)):
            named = features.rename(columns=lambda name: column_name(str(name)))
            if missing := [name for name in names if name not in named]:
                raise UserError(f"{self.needs} The DataFrame has no column {missing[0]!r}.")
            features = named[names]
        try:
            vectors = np.atleast_2d(np.asarray(features, np.float32))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.needs} Give them as numbers in the shape clips × features.") from error
        if not vectors.size or any(
            len(given) != len(vectors) for given in (ids, speakers) if given is not None
        ):
            raise UserError("Give at least one clip. Any ids and speakers must be one for each clip.")
        if vectors.ndim != 2 or not np.isfinite(vectors).all():
            raise UserError("Give features in the shape clips × features, and without a NaN or an infinity.")
        rows = pd.DataFrame({"id": np.arange(len(vectors)).astype(str)})
        if speakers is not None:
            rows["speaker"] = list(speakers)
        predictions, _ = self._rate(rows, GivenFeatures(rows["id"].to_numpy(), vectors), calibrate, None)
        shown = rows["id"] if ids is None else list(map(str, ids))
        return pd.DataFrame({"id": shown} | self._flat_columns(predictions, np.ones(len(rows), bool)))

    def rate(
        self,
        clips: pd.DataFrame,
        features: GivenFeatures,
        calibrate: str | None,
        embeddings: Embeddings | None,
    ) -> pd.DataFrame:
        """The clips, which all have a row in `features`, with their predictions."""
        predictions, clusters = self._rate(clips, features, calibrate, embeddings)
        return self._table(clips, predictions, np.ones(len(clips), bool), clusters)

    @property
    def needs(self) -> str:
        name, count = self.bundle.name, self.bundle.features
        return f"{name} reads no audio, but the {count} features a clip that it was trained on."

    def _rate(
        self, clips: pd.DataFrame, features: GivenFeatures, calibrate: str | None, given: Embeddings | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if (width := features.vectors.shape[1]) != self.bundle.features:
            raise UserError(f"{self.needs} These clips have {width}. Make them in the same way.")
        rows = clips.assign(_clip=clips["id"])
        way = calibration.chosen_way(self.bundle, calibrate, rows, given)
        if way == "clusters" and given is None:
            raise UserError(
                "Features tell no voices apart. Set data.speaker_embeddings=FILE, or calibrate by `speakers` "
                "or `none`."
            )
        predictions = self._network(features.of(rows).read((), pooled=True))
        return self._adjusted(predictions, rows, way, given)

    @cached_property
    def _network(self) -> "Network":
        from evenvoice.bundles.network import Network

        return Network(self.folder, self.bundle, self._head, self._arrays, None, self._may_use_gpu)
