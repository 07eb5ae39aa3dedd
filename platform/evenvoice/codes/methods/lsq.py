"""`lsq` is FAISS's local search quantiser, which fits all its codebooks together, for each width."""

from collections.abc import Mapping, Sequence

from evenvoice import register
from evenvoice.codes.decoded import DecodedFamily, training_entries
from evenvoice.codes.family import Training
from evenvoice.codes.rivals import additive_codec, faiss_seed, stage_size
from evenvoice.codes.scoring import Codec
from evenvoice.codes.space import CodeSpace, CodeTrial

_ROUNDS = 16
_TRAINING_RESTARTS, _ENCODING_RESTARTS = 2, 32


@register.code("lsq", version=2)
class Lsq(DecodedFamily):
    order = 12
    is_default = False
    packing = "by_model"

    def grid(self, space: CodeSpace) -> Mapping[str, Sequence[float]]:
        return {"stage_bits": space.stage_bits}

    def cost(self, trial: CodeTrial) -> float:
        return trial.bits**2 / 100

    def codec(self, trial: CodeTrial, training: Training) -> Codec:
        import faiss

        assert trial.stage_bits
        entries, size = (
            training.shared(training_entries, trial.seed),
            stage_size(trial.bits, trial.stage_bits),
        )
        quantiser = faiss.LocalSearchQuantizer(entries.shape[1], trial.bits // size, size)
        quantiser.train_iters, quantiser.random_seed = _ROUNDS, faiss_seed(trial.seed)
        quantiser.train_ils_iters, quantiser.encode_ils_iters = _TRAINING_RESTARTS, _ENCODING_RESTARTS
        quantiser.nperts = min(quantiser.nperts, quantiser.M)
        quantiser.train(entries)
        return additive_codec(quantiser)
