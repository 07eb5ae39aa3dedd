"""The commands on files of speaker embeddings."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

EmbeddingsFile = Annotated[Path, typer.Argument(help="Speaker embeddings: .npz, .parquet, .ark or .scp.")]


@app.command(rich_help_panel="Files of embeddings")
def cluster(
    embeddings: EmbeddingsFile,
    out: Annotated[Path, typer.Option(help="The CSV file to write, with the columns id and cluster.")],
    method: Annotated[str | None, typer.Option(help="graph (the default), or the paper's hdbscan.")] = None,
) -> None:
    """Group clips into pseudo-speakers, without speaker ids."""
    from evenvoice import voices

    print(voices.cluster(embeddings, out, method).round(3).to_string(index=False))


@app.command(rich_help_panel="Files of embeddings")
def convert(
    embeddings: EmbeddingsFile,
    out: Annotated[Path, typer.Option(help="The file to write, in the format that its suffix names.")],
) -> None:
    """Convert speaker embeddings between npz, Parquet and Kaldi's ark and scp."""
    from evenvoice import voices

    clips, dimension = voices.convert(embeddings, out).vectors.shape
    print(f"{out} holds {clips} embeddings of {dimension} dimensions.")
