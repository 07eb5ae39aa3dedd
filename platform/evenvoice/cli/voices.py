"""The commands on files of speaker embeddings."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def cluster(
    embeddings: Annotated[Path, typer.Argument(help="An .npz file of speaker embeddings.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write, with the columns id and cluster.")],
    method: Annotated[str | None, typer.Option(help="graph (the default), or the paper's hdbscan.")] = None,
) -> None:
    """Group clips into pseudo-speakers, without speaker ids."""
    from evenvoice import voices

    print(voices.cluster(embeddings, out, method).round(3).to_string(index=False))
