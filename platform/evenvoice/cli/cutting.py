"""The options that cut recordings into turns, which `predict`, `embed` and the index share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Long recordings", **more)


AtPauses = Annotated[bool, _option("Cut every clip at its pauses, whatever its length.", "--at-pauses")]
Rttm = Annotated[
    str | None, _option("Take the turns from an RTTM file, or a folder of them.", metavar="FILE")
]
Diarize = Annotated[bool, _option("Find who spoke when. For overlapping speech, use --rttm.", "--diarize")]
NumSpeakers = Annotated[int | None, _option("Diarize into this many speakers.", metavar="N")]
ByChannel = Annotated[bool, _option("Each channel is a speaker.", "--by-channel")]
NamingIndex = Annotated[Path | None, _option("Name the speakers who are enrolled in this index.")]
MinScore = Annotated[
    float | None, _option("The score in the index that a name needs. By default, about 0.5.")
]
OutTurns = Annotated[Path | None, _option("Write the turns as an .rttm file, or as a .csv manifest.")]
Plot = Annotated[Path | None, _option("Draw the timeline as a .png, .svg or .pdf file.")]

_CUTTING = "at_pauses", "rttm", "diarize", "num_speakers", "by_channel", "min_score"


def cutting_in(context: typer.Context) -> dict[str, Any]:
    """Those of a command's options that are keywords for cutting, but for the index."""
    return {name: context.params[name] for name in _CUTTING if name in context.params}
