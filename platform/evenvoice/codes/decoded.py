"""Fits `nested` and its rivals. All get the same preprocessing and the same training entries."""

from functools import cached_property

import numpy as np

from evenvoice.codes.frontend import Frontend, fit_frontend, likely_entries
from evenvoice.codes.nested import TRAINING_ENTRIES, NestedCode, cut_codes, train_nested
from evenvoice.codes.protocol import RetrievalSets
from evenvoice.codes.scoring import Codec, DecodedCode
from evenvoice.codes.space import CodeTrial
from evenvoice.store.vectors import unit_rows


class DecodedModels:
    """Fits each model when a trial first asks for it."""

    def __init__(self, sets: RetrievalSets) -> None:
        self._sets = sets
        self._entries: dict[int, np.ndarray] = {}
        self._nested: dict[tuple[int, int], NestedCode] = {}
        self._opq: dict[tuple[int, ...], Codec] = {}

    @cached_property
    def frontend(self) -> Frontend:
        return fit_frontend(self._sets.train, self._sets.train_speakers)

    def code(self, trial: CodeTrial) -> DecodedCode:
        if trial.method != "nested":
            return DecodedCode(self.frontend, self._rival(trial))
        whole = self.nested(trial)
        prefix = whole.cut(trial.bits)
        codec = Codec(
            lambda entries: cut_codes(whole.encode(entries), trial.bits),
            lambda codes: unit_rows(prefix.decode(codes)),
        )
        return DecodedCode(self.frontend, codec)

    def nested(self, trial: CodeTrial) -> NestedCode:
        key = trial.train_bits or trial.bits, trial.seed
        if key not in self._nested:
            self._nested[key] = train_nested(self._training_entries(trial.seed), *key)
        return self._nested[key]

    def _rival(self, trial: CodeTrial) -> Codec:
        # The other methods run without FAISS.
        from evenvoice.codes import rivals

        entries = self._training_entries(trial.seed)
        if trial.method != "opq":
            train = rivals.train_itq if trial.method == "itq" else rivals.train_rabitq
            return train(entries, trial.bits, trial.seed)
        assert trial.opq_block_bits and trial.opq_axes_per_bit
        shape = rivals.opq_shape(trial.bits, trial.opq_block_bits, trial.opq_axes_per_bit, entries.shape[1])
        if (key := (*shape, trial.seed)) not in self._opq:
            self._opq[key] = rivals.train_opq(entries, *key)
        return self._opq[key]

    def _training_entries(self, seed: int) -> np.ndarray:
        if seed not in self._entries:
            clips = self._sets.train, self._sets.train_speakers
            self._entries[seed] = likely_entries(self.frontend, *clips, TRAINING_ENTRIES, seed)
        return self._entries[seed]
