"""`nested` is trained once at the largest width, and cut. `codes/nested.py` holds the algorithm."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from evenvoice import register
from evenvoice.codes.decoded import DecodedFamily, training_entries, training_frontend
from evenvoice.codes.family import Fitted, RestoredCode, Training, Widths
from evenvoice.codes.frontend import Frontend
from evenvoice.codes.scoring import Codec
from evenvoice.codes.space import CodeSpace, CodeTrial
from evenvoice.store.vectors import unit_rows

if TYPE_CHECKING:
    from evenvoice.codes.nested import NestedCode


@register.code("nested", version=2)
class Nested(DecodedFamily):
    order = 10
    # The search for a short code looks at every stage of the longest.
    is_cut_from_longest = True

    def widths(self, space: CodeSpace, dimension: int) -> Iterable[Widths]:
        return [Widths(space.bits, max(space.bits))]

    def codec(self, trial: CodeTrial, training: Training) -> Codec:
        return _cut(training.shared(_train, trial.train_bits, trial.seed), trial.bits)

    def fit(self, trial: CodeTrial, training: Training) -> Fitted:
        codebooks = training.shared(_train, trial.train_bits, trial.seed).cut(trial.bits).codebooks
        weights = {"codebooks": codebooks} | vars(training.shared(training_frontend))
        return replace(super().fit(trial, training), weights=weights)

    def restore(self, weights: Mapping[str, np.ndarray], bits: int, seed: int) -> RestoredCode:
        from evenvoice.codes.nested import STAGE_BITS, NestedCode

        whole = NestedCode(weights["codebooks"], STAGE_BITS * len(weights["codebooks"]))
        return _Restored(Frontend(weights["whitening"], weights["denoising"]), _cut(whole, bits))


def _train(training: Training, bits: int, seed: int) -> "NestedCode":
    from evenvoice.codes.nested import train_nested

    return train_nested(training.shared(training_entries, seed), bits, seed)


def _cut(whole: "NestedCode", bits: int) -> Codec:
    from evenvoice.codes.nested import cut_codes

    prefix = whole.cut(bits)
    return Codec(
        lambda entries: cut_codes(whole.encode(entries), bits), lambda codes: unit_rows(prefix.decode(codes))
    )


@dataclass(frozen=True)
class _Restored:
    frontend: Frontend
    codec: Codec

    def encode(self, centred: np.ndarray) -> np.ndarray:
        return self.codec.encode(self.frontend.entries(centred))

    def scores(self, centred: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self.frontend.queries(centred) @ self.codec.decode(codes).T
