"""The `import` command."""

from pathlib import Path
from typing import Annotated

import typer

from evenvoice.cli.encoding import Encoding
from evenvoice.errors import UserError

app = typer.Typer()


@app.command("import", rich_help_panel="Training")
def import_corpus(
    kind: Annotated[
        str,
        typer.Argument(
            help="table, folder, kaldi, crema-d, msp-podcast, iemocap, voxceleb, cn-celeb or your own."
        ),
    ],
    root: Annotated[Path, typer.Argument(help="The corpus's top folder, or the table.")],
    out: Annotated[Path, typer.Option(help="The manifest to write: a .csv or .parquet file.")],
    audio: Annotated[Path | None, typer.Option(help="table, kaldi: the folder of the audio files.")] = None,
    scale: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOWEST HIGHEST", help="table: the raters' scale, such as 1 7."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=YOURS",
            help="table: a column's role or target, such as speaker=Actor. Repeat it. Raters are averaged "
            "from their columns with valence=A,B,C, or from their rows with rater=YOURS.",
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=SCALE]",
            help="table: a column of labels, such as stress, phq=0:24 or emotion=categories. Repeat it.",
        ),
    ] = None,
    pattern: Annotated[
        str | None,
        typer.Option(help=r"table, folder: columns from the files' names, such as '(?P<speaker>\d+)_'."),
    ] = None,
    join: Annotated[
        list[Path] | None,
        typer.Option(metavar="TABLE", help="table, folder: more columns, such as the speakers'. Repeat it."),
    ] = None,
    encoding: Encoding = None,
    split: Annotated[
        str | None,
        typer.Option(help="iemocap: paper or sessions. voxceleb: paper, videos or identification."),
    ] = None,
    also: Annotated[Path | None, typer.Option(help="voxceleb, cn-celeb: the other corpus's folder.")] = None,
    min_clips: Annotated[
        int | None, typer.Option(min=0, help="msp-podcast: the fewest clips of a speaker. 32 by default.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For a random split. 0 by default.")] = None,
    plugins: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A file or module that registers an importer.")
    ] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A keyword of your own importer. Repeat it."),
    ] = None,
) -> None:
    """Write the manifest of a corpus, or of your own table of clips and ratings.

    For example: evenvoice import table ratings.xlsx --audio clips --scale 1 7 --out mine.csv
    """
    from evenvoice import importing

    flags = {
        "audio": audio,
        "scale": scale,
        "columns": _pairs("--column", column, "role once, with its column, such as speaker=Actor") or None,
        "targets": {name: own or None for name, _, own in (one.partition("=") for one in target or ())}
        or None,
        "pattern": pattern,
        "join": join or None,
        "encoding": encoding,
        "split": split,
        "also": also,
        "min_clips": min_clips,
        "seed": seed,
    }
    options = _pairs("--option", option, "option once, with its value, such as language=de")
    if taken := options.keys() & {"kind", "root", "out", "plugins"}:
        raise UserError(f"--option {min(taken)}: `import` needs that name itself. Rename the keyword.")
    given = {name: value for name, value in flags.items() if value is not None}
    print(importing.import_corpus(kind, root, out, plugins=plugins or (), **options | given))


def _pairs(flag: str, pairs: list[str] | None, advice: str) -> dict[str, str]:
    values = {}
    for pair in pairs or ():
        name, _, value = pair.partition("=")
        if not value or name in values:
            raise UserError(f"{flag} {pair}: give each {advice}.")
        values[name] = value
    return values
