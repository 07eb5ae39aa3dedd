"""`rq` is FAISS's residual quantiser. Like `nested`, it is trained one stage after another.

Unlike `nested`, it encodes an entry anew for each width, so its shorter codes are no prefixes.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from evenvoice import register
from evenvoice.codes.decoded import DecodedFamily, training_entries
from evenvoice.codes.family import Training, Widths
from evenvoice.codes.rivals import additive_codec, faiss_seed, stage_size
from evenvoice.codes.scoring import Codec
from evenvoice.codes.space import CodeSpace, CodeTrial

if TYPE_CHECKING:
    import faiss

_ENCODING_BEAM = 16
_AXIS_STEPS, _ROUNDS_A_STEP = 5, 3


@register.code("rq", version=2)
class Rq(DecodedFamily):
    order = 11
    is_default = False

    def widths(self, space: CodeSpace, dimension: int) -> Iterable[Widths]:
        return [Widths(space.bits, max(space.bits))]

    def grid(self, space: CodeSpace) -> Mapping[str, Sequence[float]]:
        return {"stage_bits": space.stage_bits}

    def cost(self, trial: CodeTrial) -> float:
        return 50

    def codec(self, trial: CodeTrial, training: Training) -> Codec:
        import faiss

        assert trial.stage_bits and trial.train_bits
        size = stage_size(trial.bits, trial.stage_bits)
        # The first stages do not depend on the later ones, so the widths share the longest model.
        trained_bits = trial.train_bits if size == trial.stage_bits else trial.bits
        quantiser = faiss.ResidualQuantizer(training.embeddings.shape[1], trial.bits // size, size)
        quantiser.initialize_from(training.shared(_train, trained_bits // size, size, trial.seed))
        quantiser.max_beam_size = _ENCODING_BEAM
        return additive_codec(quantiser)


def _train(training: Training, stages: int, size: int, seed: int) -> "faiss.ResidualQuantizer":
    """Its k-means starts on the strongest axes, which beat plain k-means on validation speakers."""
    import faiss

    entries = training.shared(training_entries, seed)
    quantiser = faiss.ResidualQuantizer(entries.shape[1], stages, size)
    quantiser.train_type, quantiser.max_beam_size = faiss.ResidualQuantizer.Train_progressive_dim, 1
    clustering = quantiser.cp
    clustering.seed, clustering.max_points_per_centroid = faiss_seed(seed), len(entries) >> size
    clustering.progressive_dim_steps, clustering.niter = _AXIS_STEPS, _ROUNDS_A_STEP
    quantiser.train(entries)
    return quantiser
