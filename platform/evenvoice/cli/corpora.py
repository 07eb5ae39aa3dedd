"""The `import` command."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command("import")
def import_corpus(
    kind: Annotated[str, typer.Argument(help="The corpus: crema-d.")],
    root: Annotated[Path, typer.Argument(help="The corpus's top folder.")],
    out: Annotated[Path, typer.Option(help="The manifest to write.")],
) -> None:
    """Write a corpus's manifest."""
    from evenvoice import importing
    from evenvoice.corpora.importers import summarise

    print(summarise(importing.import_corpus(kind, root, out)).to_string(index=False))
