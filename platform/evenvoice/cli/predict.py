"""The commands that apply a model to new audio."""

import re
from pathlib import Path
from typing import Annotated

import typer

from evenvoice.cli import cutting
from evenvoice.cli.encoding import Encoding
from evenvoice.errors import UserError

app = typer.Typer()

Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="AUDIO... [KEY=VALUE...]",
        help="Audio files, folders or manifests, and settings such as ray.address=auto or store.path=DIR.",
    ),
]


@app.command(rich_help_panel="New audio")
def predict(
    context: typer.Context,
    model: Annotated[
        str,
        typer.Argument(
            help="A folder in a run's models/, the run folder, an exported .onnx file, "
            "or an MLflow address such as models:/NAME/1."
        ),
    ],
    audio: Inputs,
    out: Annotated[
        Path | None,
        typer.Option(help="The CSV file to write, which `audit` reads. Without it, ratings are printed."),
    ] = None,
    window: Annotated[
        float | None,
        typer.Option(help="Seconds a row; 0 for whole clips. By default, long ones are cut at pauses."),
    ] = None,
    calibrate: Annotated[
        str | None, typer.Option(help="Even out the voices' offsets: by clusters, speakers or none.")
    ] = None,
    encoding: Encoding = None,
    at_pauses: cutting.AtPauses = False,
    rttm: cutting.Rttm = None,
    diarize: cutting.Diarize = False,
    num_speakers: cutting.NumSpeakers = None,
    by_channel: cutting.ByChannel = False,
    index: cutting.NamingIndex = None,
    min_score: cutting.MinScore = None,
    out_turns: cutting.OutTurns = None,
    plot: cutting.Plot = None,
) -> None:
    """Predict a model's targets: ratings on the scales of its corpus, and classes with probabilities."""
    from evenvoice import prediction
    from evenvoice.bundles.turns import Cutting
    from evenvoice.corpora.scales import CATEGORIES, RATING_SCALE_COLUMN, scale_column
    from evenvoice.corpora.targets import is_prediction

    paths, overrides = _apart(audio)
    turns = cutting.cutting_in(context)
    turns["index"] = index
    table = prediction.predict(
        model,
        paths,
        out,
        overrides,
        window=window,
        calibrate=calibrate,
        encoding=encoding,
        out_turns=out_turns,
        plot=plot,
        **turns,
    )
    # The model's ratings come after any that a manifest has brought along, and then come their scales.
    table = table.dropna(subset=table.filter(regex="_pred$").columns[-1])
    if table.empty:
        raise UserError("No clip is left to rate: all are silent, hold no speech or cannot be used.")
    after = table.iloc[0, max(at for at, name in enumerate(table) if is_prediction(name)) :]
    shared, prefix = after.get(RATING_SCALE_COLUMN), scale_column("")
    scales = {name.removeprefix(prefix): one for name, one in after.items() if name.startswith(prefix)}
    own = "".join(f" {name} is on a scale of {one}." for name, one in scales.items() if one != CATEGORIES)
    has_speakers = Cutting(**turns).gives_speakers
    if out:
        print(f"{out} holds {len(table)} predictions{f', on a scale of {shared}' * bool(shared)}.{own}")
    else:
        shown = table[["id", *["start", "end", "speaker"] * has_speakers, *filter(is_prediction, table)]]
        print(shown.to_string(index=False, float_format="{:.2f}".format))
        print((f"The scale is {shared}." * bool(shared) + own).strip())
    if has_speakers:
        summary = prediction.speaker_summary(table)
        formats = {"seconds": "{:.1f}".format, "share": "{:.0%}".format}
        print(f"\n{summary.to_string(index=False, formatters=formats, float_format='{:.2f}'.format)}")


@app.command(rich_help_panel="New audio")
def robustness(
    model: Annotated[str, typer.Argument(help="A model, as `predict` takes it.")],
    audio: Inputs,
    clips: Annotated[
        int, typer.Option(min=1, help="The most clips to sample. Each is rated 10 times.")
    ] = 200,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure and speaker as JSON.")] = False,
    encoding: Encoding = None,
) -> None:
    """Show how far ratings move with level, noise, a telephone band, a codec, silence, length and speed."""
    from evenvoice import prediction
    from evenvoice.report.robustness import robustness_text

    found = prediction.robustness(model, *_apart(audio), clips=clips, encoding=encoding)
    print(found.to_json() if as_json else robustness_text(found))


@app.command(rich_help_panel="New audio")
def embed(
    context: typer.Context,
    audio: Inputs,
    out: Annotated[Path, typer.Option(help="The .npz, .parquet, .ark or .scp file to write.")],
    encoder: Annotated[
        str | None, typer.Option(help="A speaker encoder's hub name or folder. By default, ECAPA.")
    ] = None,
    encoding: Encoding = None,
    at_pauses: cutting.AtPauses = False,
    rttm: cutting.Rttm = None,
    diarize: cutting.Diarize = False,
    num_speakers: cutting.NumSpeakers = None,
    by_channel: cutting.ByChannel = False,
    index: cutting.NamingIndex = None,
    min_score: cutting.MinScore = None,
    out_turns: cutting.OutTurns = None,
) -> None:
    """Compute a speaker embedding for each clip, or for each turn of a recording."""
    from evenvoice import prediction

    paths, overrides = _apart(audio)
    turns = cutting.cutting_in(context) | {"index": index, "out_turns": out_turns}
    embeddings = prediction.embed(paths, out, overrides, encoder, encoding=encoding, **turns)
    print(f"{out} holds {len(embeddings)} embeddings of {embeddings.vectors.shape[1]} dimensions.")


@app.command(rich_help_panel="New audio")
def export(
    model: Annotated[
        str, typer.Argument(help="A folder in a run's models/, the run folder, or an MLflow address.")
    ],
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE...]", help="Settings such as plugins=FILE or encoder.frames=DIR."),
    ] = None,
) -> None:
    """Write a model and its encoder as one ONNX file, which rates a waveform without evenvoice or PyTorch."""
    from evenvoice import prediction

    size = prediction.export(model, out, overrides or ()).stat().st_size
    print(f"{out} holds the model and its encoder, in {size / 1e6:.1f} MB.")


def _apart(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The paths, and the settings. A file may have a name that looks like a setting."""
    settings = [
        one for one in arguments if re.match(r"(ray|plugins|\w+\.\w+)=", one) and not Path(one).exists()
    ]
    return [one for one in arguments if one not in settings], settings
