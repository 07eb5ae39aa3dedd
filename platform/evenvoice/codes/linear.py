"""What the codes that multiply an embedding by one matrix have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from evenvoice.codes.baselines import principal_axes
from evenvoice.codes.family import CodeFamily, Fitted, Packing, RestoredCode, Training, Widths
from evenvoice.codes.orderliness import orderliness
from evenvoice.codes.protocol import RetrievalTask
from evenvoice.codes.scoring import Code
from evenvoice.codes.space import CodeSpace, CodeTrial

if TYPE_CHECKING:
    from evenvoice.codes.autoencoder import Autoencoder, Recipe


class LinearFamily(CodeFamily):
    """The code is `centred embedding @ encoder.T`, or the signs of that."""

    packing: ClassVar[Packing] = "with_others"

    @abstractmethod
    def encoder(self, trial: CodeTrial, training: Training) -> np.ndarray | None:
        """A matrix of units × dimensions, or None to keep the embedding as it is."""

    def widths(self, space: CodeSpace, dimension: int) -> Iterable[Widths]:
        return [Widths(space.bits)]

    def cost(self, trial: CodeTrial) -> float:
        return 0.2

    def fit(self, trial: CodeTrial, training: Training) -> Fitted:
        code = Code(encoder := self.encoder(trial, training), self.stores == "signs")
        if encoder is None:
            return Fitted(code, 4 * training.embeddings.shape[1], weights={})
        if code.binary:
            return Fitted(code, -(-len(encoder) // 8), {"encoder": encoder})
        return Fitted(code, 4 * len(encoder), {"encoder": encoder}, partial(orderliness, encoder, encoder))

    def restore(self, weights: Mapping[str, np.ndarray], bits: int, seed: int) -> RestoredCode:
        return _Restored(Code(weights.get("encoder"), self.stores == "signs"))


class AutoencoderFamily(LinearFamily):
    """The matrix is the first rows of an ordered autoencoder's encoder."""

    packing = "by_model"

    def grid(self, space: CodeSpace) -> Mapping[str, Sequence[float]]:
        schedule = space.model_dump(include={"epochs", "batch_size", "rate_decay", "rate_decay_epochs"})
        swept = {"learning_rate": space.learning_rate, "weight_decay": space.weight_decay}
        return {key: [value] for key, value in schedule.items()} | swept

    def cost(self, trial: CodeTrial) -> float:
        assert trial.epochs and trial.train_bits
        return trial.epochs * (0.002 + 0.00009 * trial.train_bits)

    def encoder(self, trial: CodeTrial, training: Training) -> np.ndarray:
        return _autoencoder(trial, training).encoder[: trial.bits]

    def fit(self, trial: CodeTrial, training: Training) -> Fitted:
        model = _autoencoder(trial, training)
        encoder, decoder = model.encoder[: trial.bits], model.decoder[: trial.bits]

        def curves(test: RetrievalTask) -> dict[str, list[float]]:
            by_unit = orderliness(encoder, decoder, test) if self.stores == "floats" else {}
            return {"train/loss": model.losses} | by_unit

        weights = {"encoder": encoder, "decoder": decoder}
        return replace(super().fit(trial, training), weights=weights, curves=curves)


def training_axes(training: Training) -> np.ndarray:
    return principal_axes(training.embeddings)


def _autoencoder(trial: CodeTrial, training: Training) -> "Autoencoder":
    # Reading a search space imports this module, and should not wait for torch.
    from evenvoice.codes.autoencoder import Recipe

    recipe = Recipe(**trial.model_dump(exclude={"method", "bits"}, exclude_none=True))
    return training.shared(_train, recipe)


def _train(training: Training, recipe: "Recipe") -> "Autoencoder":
    from evenvoice.codes.autoencoder import train_autoencoder

    return train_autoencoder(training.embeddings, recipe, training.device, training.on_epoch)


@dataclass(frozen=True)
class _Restored:
    """Signs are packed into bytes, with the first bit highest."""

    code: Code

    def encode(self, centred: np.ndarray) -> np.ndarray:
        units = self.code.encode(centred)
        return np.packbits(units > 0, axis=1) if self.code.binary else units

    def scores(self, centred: np.ndarray, codes: np.ndarray) -> np.ndarray:
        queries = self.code.encode(centred)
        if self.code.binary:
            codes = np.unpackbits(codes, axis=1, count=queries.shape[1]).astype(np.float32) * 2 - 1
        return queries @ codes.T
