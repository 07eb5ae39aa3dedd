"""What an exported file says about itself, for any program that runs it and for `predict`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from evenvoice.bundles.format import CARD, EmotionBundle, Lengths, parse_description
from evenvoice.bundles.lengths import UNRECORDED
from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.corpora.targets import PREDICTED, Targets
from evenvoice.encoders.windows import LONGEST_WINDOW
from evenvoice.errors import UserError
from evenvoice.store.outputs import Layout

INPUT, OUTPUT, PRODUCER = "waveform", "ratings", "evenvoice"
EXPORT = Layout.of_text("exported model", f"\x12{len(PRODUCER):c}{PRODUCER}")
"""An ONNX file begins with its producer: that field's tag, its length and its text."""

_DESCRIPTION = "evenvoice_bundle"
_CARD = """\
# {bundle.name}, exported

From speech, it predicts {bundle.described_targets.about}.

- The input `{input}` is one clip as float32 [1, samples]: mono, at 16 kHz, from -1 to 1.
- The output `{output}` is [1, outputs], in the order of the metadata's `outputs`.
- A clip over {bundle.lengths.longest:g} s is cut at pauses, and gets the mean of its parts.
- A clip that is silent, or under 0.1 s, gets NaN.

The file leaves out calibration, so figures that were measured with calibration do not hold for it.
It does not decode or resample audio, find speech among other sounds, or tell speakers apart.
It holds the encoder's weights, so the encoder's licence binds it.
"""


def exported_description(bundle: EmotionBundle) -> EmotionBundle:
    """The bundle as its export behaves. It gives no path of this machine, since the file is for others."""
    encoder = bundle.frame_encoder
    assert encoder
    if Path(encoder.name).is_absolute():
        encoder = replace(encoder, name=Path(encoder.name).name)
    changes = {"frame_encoder": encoder, "lengths": _within_one_window(bundle.lengths or UNRECORDED)}
    return bundle.model_copy(update=changes | {"calibration": None})


def metadata(bundle: EmotionBundle) -> dict[str, str]:
    """For an `exported_description`. Every value is JSON."""
    assert bundle.lengths
    targets = bundle.described_targets
    plain = {
        "targets": targets.names,
        "outputs": output_columns(targets),
        "scales": {name: [scale.lowest, scale.highest] for name, scale in targets.scales.items()},
        "classes": targets.classes,
        "sample_rate": SAMPLE_RATE,
        "window_seconds": bundle.lengths.longest,
    }
    return {key: json.dumps(value) for key, value in plain.items()} | {_DESCRIPTION: bundle.model_dump_json()}


def card(bundle: EmotionBundle, folder: Path) -> str:
    """How to use the file and what it leaves out, and then the card in the bundle's folder."""
    own = _CARD.format(bundle=bundle, input=INPUT, output=OUTPUT)
    if not (folder / CARD).is_file():
        return own
    return (
        f"{own}\nThe card of the model that it was made from follows.\n\n{(folder / CARD).read_text('utf-8')}"
    )


def description_in(notes: Mapping[str, str], path: Path) -> EmotionBundle:
    if _DESCRIPTION not in notes:
        raise UserError(f"{path} is not from `evenvoice export`. Give such a file, or a model's folder.")
    bundle = parse_description(notes[_DESCRIPTION], path)
    assert isinstance(bundle, EmotionBundle)
    return bundle


def output_columns(targets: Targets) -> list[str]:
    """Each output's column in a table of predictions."""
    return [name for one in targets for name in one.probability_columns or [one.name + PREDICTED]]


def as_predictions(outputs: np.ndarray, targets: Targets) -> np.ndarray:
    """From clips × outputs on the targets' own scales, back to ratings in [-1, 1] and probabilities."""
    return np.hstack([one.scale.to_labels(outputs[:, place]) for one, place in targets.places.items()])


def _within_one_window(lengths: Lengths) -> Lengths:
    """The graph encodes a part in one piece, so its parts cannot be longer than the encoder's window."""
    longest = min(lengths.longest, LONGEST_WINDOW / SAMPLE_RATE)
    return Lengths(
        shortest=min(lengths.shortest, longest), typical=min(lengths.typical, longest), longest=longest
    )
