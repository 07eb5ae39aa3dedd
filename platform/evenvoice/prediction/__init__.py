"""Applying models to new audio: emotion from a bundle, and speaker embeddings from an encoder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from evenvoice.bundles.best_model import find_bundle
from evenvoice.bundles.codes import CodeModel
from evenvoice.bundles.embedder import Embedder
from evenvoice.bundles.embedding import embed_rows
from evenvoice.bundles.emotion import EmotionModel
from evenvoice.bundles.feature_model import FeatureModel
from evenvoice.bundles.features import Workers
from evenvoice.bundles.format import CodeBundle, read_description
from evenvoice.bundles.outputs import PREDICTIONS, refuse_added_columns, report_skipped, skipped_listing
from evenvoice.bundles.robustness import measure, sample_of
from evenvoice.bundles.turn_files import turn_outputs, write_turns
from evenvoice.bundles.turns import Cutter, Cutting
from evenvoice.bundles.windows import require_window, whole_clips
from evenvoice.config.options import EMBED_KEYS, EXPORT_KEYS, PREDICT_KEYS, Options, read_options
from evenvoice.config.reading import Overrides
from evenvoice.corpora.inputs import gather_clips
from evenvoice.corpora.manifest import CHANNEL
from evenvoice.corpora.rttm import rttm_files
from evenvoice.corpora.targets import Targets
from evenvoice.dataset.checks import with_own_names_free
from evenvoice.encoders.lookup import find_encoder
from evenvoice.encoders.settings import EncoderSettings
from evenvoice.errors import UserError
from evenvoice.export.metadata import EXPORT
from evenvoice.locations import Locations, all_located, located
from evenvoice.plugins import load_plugins
from evenvoice.prediction.features import predict_from_features
from evenvoice.prediction.loading import absolute, emotion_bundle, is_export, load, on_disk
from evenvoice.report.timeline import draw_timeline, plot_outputs
from evenvoice.report.timeline import speaker_summary as speaker_summary
from evenvoice.results.robustness import Robustness
from evenvoice.runtime.executor import Executor
from evenvoice.runtime.jobs import require_lasting
from evenvoice.runtime.settings import RaySettings
from evenvoice.store.embedding_outputs import embedding_outputs
from evenvoice.store.embeddings import Embeddings, read_embeddings, write_embeddings
from evenvoice.store.outputs import SKIPPED, Layout, require_writable
from evenvoice.store.tables import write_csv

RAY_FROM_HOURS = 2
"""Of audio. Less is done in this process, unless a `ray.*` setting is given."""

Paths = str | Path | Sequence[str | Path]


def load_model(
    model: str | Path, overrides: Overrides = (), *, plugins: Paths = ()
) -> EmotionModel | FeatureModel:
    """An emotion bundle, or the one that a run folder recommends for lone clips, for repeated use.

    `model` may also be a file from `export`, or an MLflow address such as models:/NAME@ALIAS.
    For a head or an encoder of your own, `plugins` names the file that registers it.
    """
    keys = (
        "plugins",
        "store.path",
        "encoder.frames",
        "encoder.speaker",
        "encoder.precision",
        "encoder.trust_remote_code",
    )
    return load(model, read_options(overrides, keys, plugins), to_calibrate=False)


def load_code(model: str | Path, plugins: Paths = ()) -> CodeModel:
    """A code bundle, such as DIR/models/nested-120bits-seed0, or its MLflow address.

    A bundle runs no code by itself. For a code of your own, `plugins` names the file that registers it.
    """
    with on_disk(model) as folder:
        if not isinstance(bundle := read_description(folder), CodeBundle):
            raise UserError(f"{model} is an emotion model. Load it with load_model.")
        if plugins:
            load_plugins(plugins)
        return CodeModel(folder, bundle)


def predict(
    model: str | Path,
    audio: Locations,
    out: str | Path | None = None,
    overrides: Overrides = (),
    *,
    window: float | None = None,
    calibrate: str | None = None,
    encoding: str | None = None,
    plugins: Paths = (),
    out_turns: str | Path | None = None,
    plot: str | Path | None = None,
    **cutting: Any,
) -> pd.DataFrame:
    """The ratings of audio files, folders and manifests, also written to the CSV file `out`.

    A model that was trained on data.features takes a file of such features in the place of audio.
    `window` is in seconds, and 0 keeps every clip whole. `calibrate` is `clusters`, `speakers` or `none`.
    Clips that cannot be used are listed in OUT.skipped.csv, or without `out` counted in the log.
    Silent ones are too, and `out` leaves them out, but the returned table has them with empty ratings.

    `cutting` gives a row a turn: it takes `rttm`, `diarize`, `num_speakers`, `by_channel`, `index`,
    `min_score` and `at_pauses`. `out_turns` is an .rttm or .csv file for the turns, and `plot` a picture.
    """
    options, asked = read_options(overrides, PREDICT_KEYS, plugins), Cutting(**cutting)
    out, out_turns, plot = (None if one is None else absolute(one) for one in (out, out_turns, plot))
    require_window(window)
    if out and out.suffix.lower() != ".csv":
        raise UserError(
            f"Predictions are a CSV file, and {out.name} is not. Give an --out that ends in .csv."
        )
    asks_calibration = calibrate != "none" and bool(calibrate or options.embeddings)
    loaded = load(model, options, asks_calibration)
    if isinstance(loaded, FeatureModel):
        if window or asked or out_turns or plot:
            raise UserError(f"{loaded.needs} They cannot be cut into windows or turns.")
        return predict_from_features(loaded, all_located(audio), out, options, calibrate, encoding)
    if options.features:
        raise UserError(
            f"{loaded.bundle.name} reads audio, and was not trained on data.features. Leave that out."
        )
    clips = _clips(audio := all_located(audio), encoding, loaded.targets)
    outputs = {out: PREDICTIONS} if out else {}
    _require_outputs(out, [outputs, turn_outputs(out_turns), plot_outputs(plot, clips)], audio, asked)
    if out:
        added = ["speaker"] * asked.gives_speakers + [CHANNEL] * asked.by_channel
        refuse_added_columns(out, clips.assign(**dict.fromkeys(added)))
    given = read_embeddings(options.embeddings) if options.embeddings else None
    cutter, whole = Cutter(asked, loaded.embedder, encoding), whole_clips(clips)
    with nullcontext() if is_export(model) else _workers(options, whole) as elsewhere:
        rows, calibrate = loaded.cut(whole, cutter, window, calibrate, given, elsewhere)
        problems, table = loaded.rate(rows, calibrate, given, elsewhere)
    if len(rated := table[table["id"].isin(rows["id"][problems == ""])]):
        if out:
            write_csv(rated, out)
        if out_turns:
            write_turns(rated, out_turns)
        if plot:
            draw_timeline(rated, plot, loaded.targets)
    report_skipped(rows, problems, out, has_result=not table.empty)
    return table


def robustness(
    model: str | Path,
    audio: Locations,
    overrides: Overrides = (),
    *,
    clips: int = 200,
    encoding: str | None = None,
    plugins: Paths = (),
) -> Robustness:
    """How far ratings move with level, noise, a telephone band, a codec, added silence, length and speed.

    It takes a sample of at most `clips` from audio files, folders and manifests, and needs no labels.
    """
    if clips < 1:
        raise UserError(f"Robustness needs at least one clip, not {clips}.")
    if is_export(model):
        raise UserError("Robustness is measured on a model's folder, and not on an exported file.")
    options = read_options(overrides, [key for key in PREDICT_KEYS if not key.startswith("data.")], plugins)
    if isinstance(loaded := load(model, options, to_calibrate=False), FeatureModel):
        raise UserError(f"{loaded.needs} Robustness changes audio, so it needs a model that reads audio.")
    rows = sample_of(_clips(audio, encoding, loaded.targets), clips)
    with _workers(options, rows) as elsewhere:
        return measure([loaded], rows, options.store, elsewhere)[0]


def embed(
    audio: Locations,
    out: str | Path,
    overrides: Overrides = (),
    encoder: str | None = None,
    *,
    encoding: str | None = None,
    out_turns: str | Path | None = None,
    **cutting: Any,
) -> Embeddings:
    """Write each clip's speaker embedding to the .npz, .parquet, .ark or .scp file `out`, and return them.

    A manifest's speakers and splits go with them. Clips that cannot be used are listed in OUT.skipped.csv.
    `cutting` and `out_turns` are as for `predict`, and give an embedding a turn.
    """
    options, out, asked = read_options(overrides, EMBED_KEYS), absolute(out), Cutting(**cutting)
    out_turns, audio = None if out_turns is None else absolute(out_turns), all_located(audio)
    clips = _clips(audio, encoding)
    _require_outputs(out, [embedding_outputs(out, clips["id"]), turn_outputs(out_turns)], audio, asked)
    name = encoder or options.speaker_encoder or str(EncoderSettings().speaker)
    embedder = Embedder(options.store, options.precision, find_encoder(name, "speaker", "--encoder"))
    cutter, whole = Cutter(asked, embedder, encoding), whole_clips(clips)
    with _workers(options, whole) as elsewhere:
        rows = cutter.rows(whole, elsewhere=elsewhere)
        problems, embeddings = embed_rows(rows, embedder, elsewhere)
    if embeddings:
        write_embeddings(embeddings, out)
        if out_turns:
            write_turns(rows[problems == ""], out_turns)
    report_skipped(rows, problems, out, has_result=bool(embeddings))
    assert embeddings
    return embeddings


def export(model: str | Path, out: str | Path, overrides: Overrides = (), *, plugins: Paths = ()) -> Path:
    """Write an emotion model, with its encoder, as the ONNX file `out`, and return that file's path.

    The file maps a waveform to ratings, and runs with ONNX Runtime alone. It is compared with the model
    before it is written. Raises UserError, with the cause, for a model that cannot be exported.
    """
    options, out = read_options(overrides, EXPORT_KEYS, plugins), absolute(out)
    if not is_export(out):
        raise UserError(
            f"An export is an ONNX file, and {out.name} is not. Give an --out that ends in .onnx."
        )
    require_lasting({"--out": out})
    require_writable({out: EXPORT}, [])
    with on_disk(model) as source:
        folder = find_bundle(source)
        bundle = emotion_bundle(folder, model).model_copy(update={"head_precision": "fp32"})
        if bundle.features:
            raise UserError(f"{bundle.name} cannot be exported: it reads given features, and no waveform.")
        loaded = EmotionModel(
            folder,
            bundle,
            options.store,
            options.frame_encoder,
            precision="fp32",
            may_use_gpu=False,
            trusts_code=options.trusts_code,
        )
        # Importing torch and its exporter takes seconds, which a mistake should not wait for.
        from evenvoice.export.writing import write_export

        write_export(loaded, out)
    return out


def _clips(audio: Locations, encoding: str | None, targets: Targets | None = None) -> pd.DataFrame:
    return with_own_names_free(gather_clips(audio, encoding, targets))


def _require_outputs(
    out: Path | None, kinds: list[dict[Path, Layout]], audio: list[Path], cutting: Cutting
) -> None:
    outputs = {path: layout for kind in kinds for path, layout in kind.items()}
    if len(outputs) < sum(map(len, kinds)):
        raise UserError("Two outputs have the same file. Give each its own.")
    for path in outputs:
        require_lasting({"--out": path})
    listing = {skipped_listing(out): SKIPPED} if out else {}
    given_turns = rttm_files(located(cutting.rttm)) if cutting.rttm else []
    require_writable(outputs | listing, [*audio, *given_turns])


@contextmanager
def _workers(options: Options, rows: pd.DataFrame) -> Iterator[Workers | None]:
    is_large = rows["_seconds"].sum() >= RAY_FROM_HOURS * 3600
    if not (options.may_use_ray and (options.ray or is_large)):
        yield None
        return
    require_lasting({"store.path": options.store})
    with Executor(options.ray or RaySettings()) as executor:
        yield executor
