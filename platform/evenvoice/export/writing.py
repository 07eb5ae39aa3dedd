"""Puts an export together, compares it with its model, and only then writes it."""

import logging
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from evenvoice.bundles.emotion import EmotionModel
from evenvoice.bundles.format import Lengths
from evenvoice.bundles.lengths import UNRECORDED
from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.corpora.synthesiser import draw_voice, speak
from evenvoice.encoders.windows import SHORTEST_CLIP
from evenvoice.export.metadata import (
    PRODUCER,
    as_predictions,
    card,
    exported_description,
    metadata,
    output_columns,
)
from evenvoice.export.model import ExportedModel
from evenvoice.export.parts import whole_model
from evenvoice.export.tracing import refusal, traced_part
from evenvoice.store.atomic import replacing

TOLERANCE = 0.01
"""With ratings on a scale of -1 to 1."""

log = logging.getLogger(__name__)


def write_export(model: EmotionModel, out: Path) -> None:
    """`model` computes in fp32, as the file will."""
    bundle = exported_description(model.bundle)
    assert bundle.lengths
    whole = whole_model(traced_part(model), bundle.lengths, len(model.targets.outputs))
    whole.doc_string = card(bundle, model.folder)
    whole.producer_name, whole.producer_version = PRODUCER, version("evenvoice")
    onnx.helper.set_model_props(whole, metadata(bundle))
    with replacing(out) as draft:
        draft.write_bytes(whole.SerializeToString())
        del whole
        apart = _compared(model, draft)
    log.info("On synthetic speech of several lengths, the file is within %.1g of the model.", apart)
    if (calibration := model.bundle.calibration) and calibration.by_default:
        log.warning(
            "The file leaves out calibration, which needs many clips at once. It rates as `predict "
            "--calibrate none` does, so the figures of %s do not hold for it.",
            bundle.name,
        )


def _compared(model: EmotionModel, draft: Path) -> float:
    """How far apart the two are at most. A trace can hold for one length alone, and so this tries several."""
    try:
        exported = ExportedModel(draft)
        assert exported.bundle.lengths
        waves = _sample(
            exported.bundle.lengths,
            is_cut_alike=exported.bundle.lengths == (model.bundle.lengths or UNRECORDED),
        )
        found = np.stack([exported.of_wave(wave) for wave in waves])
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise refusal(model, f"ONNX Runtime cannot run it: {str(error).splitlines()[0]}") from error
    expected = model.predict(waves, SAMPLE_RATE, window=0, calibrate="none")[output_columns(model.targets)]
    own, theirs = (as_predictions(one, model.targets) for one in (found, expected.to_numpy(float)))
    apart = np.where(np.isnan(own) & np.isnan(theirs), 0, abs(own - theirs)).max(1)
    if not apart[worst := apart.argmax()] <= TOLERANCE:
        raise refusal(
            model,
            f"for a clip of {len(waves[worst]) / SAMPLE_RATE:.3g} s, the file would give {found[worst]}, "
            f"and the model gives {expected.to_numpy(float)[worst]}",
        )
    return float(apart[worst])


def _sample(lengths: Lengths, is_cut_alike: bool) -> list[np.ndarray]:
    """Silence, and speech from the shortest clip to the window. Beyond it, if the model cuts there too."""
    typical, window = (round(seconds * SAMPLE_RATE) for seconds in (lengths.typical, lengths.longest))
    sizes = [SHORTEST_CLIP + 1, typical - 161, typical - 1, window, *[window + typical + 1] * is_cut_alike]
    rng = np.random.default_rng(0)
    speech = np.concatenate([speak(draw_voice(high, rng), 0, 0, 0, rng) for high in (True, False, True)])
    speech = np.roll(speech, -abs(speech).argmax()).astype(np.float32)
    return [np.zeros(typical, np.float32), *(np.resize(speech, size) for size in sizes)]
