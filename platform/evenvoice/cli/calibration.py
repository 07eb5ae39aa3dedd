"""The command that calibrates any model's predictions."""

from pathlib import Path
from typing import Annotated

import typer

from evenvoice.cli.encoding import Encoding

app = typer.Typer()


@app.command(rich_help_panel="Results")
def calibrate(
    predictions: Annotated[Path, typer.Argument(help="A table with speaker,valence_pred,... of any model.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write: the table with calibrated predictions.")],
    valid: Annotated[
        Path | None, typer.Option(help="The same model's predictions for other speakers, with their labels.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="In the place of --valid, the baseline in a run's models/.")
    ] = None,
    embeddings: Annotated[
        list[Path] | None,
        typer.Option(help="Speaker embeddings that tell the voices apart. Each table may have its own file."),
    ] = None,
    rated: Annotated[
        Path | None, typer.Option(help="A table with the id and the labels of some of the clips.")
    ] = None,
    in_order: Annotated[
        bool, typer.Option("--in-order", help="Calibrate a row only by its voice's rows up to it.")
    ] = False,
    encoding: Encoding = None,
) -> None:
    """Even out any model's errors across speakers."""
    from evenvoice import calibration
    from evenvoice.calibration.text import calibration_text

    result = calibration.calibrate(
        predictions,
        valid,
        out,
        model=model,
        embeddings=embeddings or (),
        rated=rated,
        in_order=in_order,
        encoding=encoding,
    )
    print(
        f"{calibration_text(result)}\n\n{out} holds {len(result.table):,} clips of {result.voices:,} voices."
    )
