"""The model card. It counts speakers and names none, and gives no path of the machine that trained it."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from evenvoice.bundles.format import Bundle, CodeBundle, SpeakerSource
from evenvoice.corpora.manifest import DISJOINT_SPLITS
from evenvoice.dataset.settings import DataSettings
from evenvoice.emotion.variants import variant_named
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.encoders.lookup import PluginEncoder
from evenvoice.results.folder import Sweep


def data_facts(clips: pd.DataFrame | None, sweep: Sweep, data: DataSettings) -> dict[str, Any]:
    """What the cards of one sweep have in common."""
    sources = [*(data.manifest or ()), *(data.test_manifest or ()), data.features, data.speaker_embeddings]
    return {
        "sources": [path.name for path in sources if path],
        "shared_speakers": data.shared_speakers,
        "labels": sweep.labels,
        "other_sets": sweep.other_sets,
        "groups": {"speaker": "speaker", "cluster": "pseudo-speaker"}
        | {name: name for name in ("gender", *sweep.groups)},
        "splits": {} if clips is None else {name: _counts(clips, name) for name in DISJOINT_SPLITS},
    }


def model_card(bundle: Bundle, facts: dict[str, Any]) -> str:
    about = (
        ""
        if isinstance(bundle, CodeBundle)
        else variant_named(str(bundle.params["variant"]), bundle.params.get("groups")).about
    )
    return _templates().get_template(f"{bundle.kind}.md").render(bundle=bundle, about=about, **facts)


def _counts(clips: pd.DataFrame, split: str) -> dict[str, object]:
    own = clips[clips["split"] == split].reindex(columns=["speaker", "gender"])
    genders = ", ".join(f"{count} {gender}" for gender, count in own.groupby("gender").size().items())
    return {"clips": len(own), "speakers": own["speaker"].nunique() or "not known", "genders": genders}


def _encoder(source: SpeakerSource) -> str:
    if isinstance(source, PluginEncoder):
        return f"`{source.name}` of the plug-in `{source.plugin}`, revision `{source.revision}`"
    if not isinstance(source, Checkpoint):
        return "a file that was given" if source == "given" else "the frame encoder's statistics"
    path = Path(source.name)
    name = f"the local folder `{path.name}`" if path.is_absolute() else f"`{source.name}`"
    return f"{name}, revision `{source.revision}`"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "encoder": _encoder,
        "text": lambda words: re.sub(r"[\\`*<>\[\]|]", r"\\\g<0>", " ".join(words.split())),
        "figure": lambda value: "–" if value is None or pd.isna(value) else f"{value:.3f}",
    }
    templates.tests["measured"] = lambda group, figures: f"test/discrimination_{group}" in figures
    return templates
