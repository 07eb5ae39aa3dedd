"""A worker's part in a sweep: train a pack of either kind, and save each trial as it ends."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from evenvoice.codes.protocol import RetrievalSets
from evenvoice.codes.trials import train_pack
from evenvoice.emotion.data import EmotionData
from evenvoice.emotion.space import EmotionTrial
from evenvoice.emotion.training import EmotionTrainer
from evenvoice.store.results import TrialResult
from evenvoice.sweep.folder import RunFolder, Trial


class PackTrainer:
    def __init__(
        self,
        emotion: EmotionData | None,
        codes: RetrievalSets | None,
        folder: RunFolder,
        commit: str,
        device: str,
    ) -> None:
        self._device = torch.device(device)
        self._emotion = EmotionTrainer(emotion, self._device) if emotion else None
        self._codes, self._folder, self._commit = codes, folder, commit

    def train(self, pack: dict[Any, Trial], on_share_done: Callable[[float], None]) -> None:
        for settings, result in self._results(list(pack), on_share_done):
            self._folder.save(pack[settings], result, self._commit)

    def _results(
        self, pack: Sequence[Any], on_share_done: Callable[[float], None]
    ) -> Iterator[tuple[Any, TrialResult]]:
        if isinstance(pack[0], EmotionTrial):
            assert self._emotion
            return self._emotion.train(pack, lambda epoch: on_share_done(epoch / pack[0].epochs))
        assert self._codes
        return train_pack(pack, self._codes, self._device)
