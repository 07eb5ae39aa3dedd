"""A worker's part in a sweep: train a pack of either kind, and save each trial as it ends."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch

from evenvoice.codes.protocol import RetrievalSets
from evenvoice.codes.space import CodeTrial
from evenvoice.codes.trials import train_pack
from evenvoice.emotion.checkpoint import Checkpoint
from evenvoice.emotion.data import EmotionData
from evenvoice.emotion.history import History
from evenvoice.emotion.space import EmotionTrial
from evenvoice.emotion.training import Diverged, EmotionTrainer, OnEpoch
from evenvoice.hardware import triton_problem, unusable_gpu
from evenvoice.results.folder import RunFolder, Trial
from evenvoice.store.atomic import write_text
from evenvoice.store.results import TrialResult
from evenvoice.sweep.listener import Epoch


class PackTrainer:
    def __init__(
        self,
        emotion: EmotionData | None,
        codes: RetrievalSets | None,
        folder: RunFolder,
        commit: str,
        device: str | torch.device,
        validates_codes: bool = False,
    ) -> None:
        """A code's epochs have no validation figures unless they are asked for, since those take time."""
        self._validates_codes = validates_codes
        self._device = torch.device(device)
        self._emotion = EmotionTrainer(emotion, self._device) if emotion else None
        self._codes, self._folder, self._commit = codes, folder, commit

    def train(
        self,
        pack: dict[Any, Trial],
        on_epoch: Callable[[Epoch], None],
        checkpoint: Checkpoint | None = None,
    ) -> dict[str, str]:
        """Train a pack and save its trials. Returns, by its key, why each model that failed alone did."""
        started = time.time()
        try:
            for settings, result in self._results(pack, on_epoch, checkpoint):
                if not self._folder.is_finished(pack[settings]):
                    self._folder.save(pack[settings], result, self._commit, started)
        except Diverged as diverged:
            return {pack[settings].key: reason for settings, reason in diverged.reasons.items()}
        except Exception as error:
            # Not asked beforehand, because some packs run no kernel of Triton's.
            if self._device.type == "cuda" and (problem := triton_problem()):
                raise unusable_gpu(problem) from error
            for trial in pack.values():
                if not self._folder.is_finished(trial):
                    with suppress(OSError):  # A full disk must not hide the error itself.
                        write_text(self._folder.traceback_file(trial), traceback.format_exc())
            raise
        return {}

    def _results(
        self, pack: dict[Any, Trial], on_epoch: Callable[[Epoch], None], checkpoint: Checkpoint | None
    ) -> Iterator[tuple[Any, TrialResult]]:
        # Finished emotion models train along, or the others would round differently than in an unbroken run.
        if isinstance(next(iter(pack)), EmotionTrial):
            assert self._emotion
            return self._emotion.train(list(pack), self._from_the_first(pack, on_epoch), checkpoint)
        assert self._codes
        unfinished = [settings for settings, trial in pack.items() if not self._folder.is_finished(trial)]

        def tell(epoch: int, top1: dict[CodeTrial, float]) -> None:
            figures = {pack[settings].key: {"valid/top1": value} for settings, value in top1.items()}
            on_epoch(Epoch(epoch, figures, is_last=epoch == unfinished[0].epochs))

        return train_pack(unfinished, self._codes, self._device, tell if self._validates_codes else None)

    def _from_the_first(self, pack: dict[Any, Trial], on_epoch: Callable[[Epoch], None]) -> OnEpoch:
        """A pack that goes on from a checkpoint first repeats the figures of the epochs before it."""
        results = {trial.key: self._folder.result(trial) for trial in pack.values()}
        curves, told = {key: result["curves"] for key, result in results.items() if result}, 0

        def tell(latest: int, histories: Sequence[History]) -> None:
            nonlocal told
            curves.update({pack[history.trial].key: history.curves for history in histories})
            is_over = all(history.has_stopped() for history in histories)
            for at in range(told, latest):
                figures = {
                    key: {name: curve[at] for name, curve in own.items()}
                    for key, own in curves.items()
                    if at < len(own["train/loss"])
                }
                on_epoch(Epoch(at + 1, figures, is_over and at + 1 == latest))
            told = latest

        return tell
