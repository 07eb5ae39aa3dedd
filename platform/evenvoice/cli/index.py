"""The `evenvoice index` commands."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from evenvoice.cli import cutting
from evenvoice.cli.encoding import Encoding

app = typer.Typer(help="Enrol speakers in an index, and search it.", no_args_is_help=True)

Index = Annotated[Path, typer.Argument(help="The index's folder.")]
Clips = Annotated[
    list[Path], typer.Argument(help="A file of embeddings; or audio files, folders and manifests.")
]
Speaker = Annotated[str | None, typer.Option(help="All the clips are by this speaker.")]
OnRay = Annotated[
    bool | None, typer.Option(help="Encode and write shards on Ray Data. By default, from 2 million entries.")
]
SearchOnRay = Annotated[
    bool | None, typer.Option(help="Search the shards with Ray actors. By default, from 20 million entries.")
]
Mode = Annotated[
    Literal["auto", "scan", "probe", "tree"],
    typer.Option(help="scan reads every entry, probe the likeliest first, and tree finds only equal codes."),
]
Effort = Annotated[
    float | None, typer.Option(help="The largest share of the index that a probe reads. By default, half.")
]


@app.command()
def build(
    context: typer.Context,
    index: Index,
    clips: Clips,
    train: Annotated[Path | None, typer.Option(help="Clips to train the code on, in place of CLIPS.")] = None,
    bits: Annotated[
        int | None,
        typer.Option(
            help="The length of an entry's code. By default, 256. With --train, even a small index is coded."
        ),
    ] = None,
    pool: Annotated[
        bool, typer.Option("--pool", help="An entry a clip, even if speakers are named.")
    ] = False,
    speaker: Speaker = None,
    keep_vectors: Annotated[
        bool, typer.Option("--keep-vectors", help="Keep vectors beside the codes, to rescore the best hits.")
    ] = False,
    encoder: Annotated[
        str | None,
        typer.Option(help="The hub name or folder of the speaker encoder for audio. By default, ECAPA."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing index.")] = False,
    ray: OnRay = None,
    seed: Annotated[int, typer.Option(min=0, help="For training the code.")] = 0,
    encoding: Encoding = None,
    at_pauses: cutting.AtPauses = False,
    rttm: cutting.Rttm = None,
    diarize: cutting.Diarize = False,
    num_speakers: cutting.NumSpeakers = None,
    by_channel: cutting.ByChannel = False,
) -> None:
    """Make an index of speakers from their clips. Clips without speakers get an entry each: a pool."""
    from evenvoice import speaker_index

    built = speaker_index.build(
        index,
        clips,
        train,
        bits=bits,
        pool=pool,
        speaker=speaker,
        keep_vectors=keep_vectors,
        encoder=encoder,
        overwrite=overwrite,
        ray=ray,
        seed=seed,
        encoding=encoding,
        **cutting.cutting_in(context),
    )
    print(f"{index} holds {built}.")


@app.command()
def search(
    context: typer.Context,
    index: Index,
    queries: Clips,
    k: Annotated[int, typer.Option("-k", help="Hits for each query.")] = 5,
    out: Annotated[
        Path | None, typer.Option(help="The CSV file to write. Without it, hits are printed.")
    ] = None,
    mode: Mode = "auto",
    effort: Effort = None,
    false_alarms: Annotated[
        float | None, typer.Option(help='Answer "unknown" so that only this share of strangers gets a hit.')
    ] = None,
    by_speaker: Annotated[
        bool, typer.Option("--by-speaker", help="Average each speaker's clips into one query.")
    ] = False,
    ray: SearchOnRay = None,
    encoding: Encoding = None,
    at_pauses: cutting.AtPauses = False,
    rttm: cutting.Rttm = None,
    diarize: cutting.Diarize = False,
    num_speakers: cutting.NumSpeakers = None,
    by_channel: cutting.ByChannel = False,
) -> None:
    """Find the speakers, or a pool's clips, that each query sounds most like."""
    from evenvoice import speaker_index

    effort = speaker_index.EFFORT if effort is None else effort
    hits = speaker_index.search(
        index,
        queries,
        k,
        out,
        mode=mode,
        effort=effort,
        false_alarms=false_alarms,
        by_speaker=by_speaker,
        ray=ray,
        encoding=encoding,
        **cutting.cutting_in(context),
    )
    if out is None:
        print(hits.to_string(index=False, na_rep="", float_format="{:.3f}".format))
    answered = hits.loc[hits["rank"] == 1, "score"].notna()
    print(f"{answered.sum()} of {len(answered)} queries are answered ({answered.mean():.1%}).")


@app.command()
def add(
    context: typer.Context,
    index: Index,
    clips: Clips,
    speaker: Speaker = None,
    replace: Annotated[bool, typer.Option("--replace", help="Enrol anew whoever is there already.")] = False,
    ray: OnRay = None,
    encoding: Encoding = None,
    at_pauses: cutting.AtPauses = False,
    rttm: cutting.Rttm = None,
    diarize: cutting.Diarize = False,
    num_speakers: cutting.NumSpeakers = None,
    by_channel: cutting.ByChannel = False,
) -> None:
    """Enrol more speakers, or add clips to a pool."""
    from evenvoice import speaker_index

    grown = speaker_index.add(
        index,
        clips,
        speaker=speaker,
        replace=replace,
        ray=ray,
        encoding=encoding,
        **cutting.cutting_in(context),
    )
    print(f"{index} holds {grown}.")


@app.command()
def remove(
    index: Index, names: Annotated[list[str], typer.Argument(help="Speakers, or a pool's clips.")]
) -> None:
    """Erase entries from the index's files."""
    from evenvoice import speaker_index

    print(f"{index} holds {speaker_index.remove(index, names)}.")


@app.command()
def calibrate(index: Index, strangers: Clips, ray: SearchOnRay = None, encoding: Encoding = None) -> None:
    """Set the thresholds of "unknown" from clips of people who are not enrolled."""
    from evenvoice import speaker_index

    met = speaker_index.calibrate(index, strangers, ray=ray, encoding=encoding).contents.strangers
    print(
        f"{index} is calibrated on {len(met.final_scores)} clips of {met.voices} voices, "
        f"for false-alarm rates from 1 in {met.voices + 1}."
    )


@app.command()
def evaluate(
    index: Index,
    queries: Clips,
    truth: Annotated[
        Path | None, typer.Option(help="The speakers of a pool's clips, if not in QUERIES.")
    ] = None,
    mode: Mode = "auto",
    effort: Effort = None,
    ray: SearchOnRay = None,
    encoding: Encoding = None,
) -> None:
    """Score labelled queries: top-k accuracy, or for a pool mean average precision."""
    from evenvoice import speaker_index

    effort = speaker_index.EFFORT if effort is None else effort
    scores = speaker_index.evaluate(
        index, queries, truth, mode=mode, effort=effort, ray=ray, encoding=encoding
    )
    for name, value in scores.items():
        print(f"{name}: {value:.4g}")
