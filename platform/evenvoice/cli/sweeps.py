"""The commands that run a sweep and read its results."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from evenvoice.cli.encoding import Encoding
from evenvoice.errors import TrialsFailed

app = typer.Typer()

Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="KEY=VALUE...",
        help="Settings, such as data.manifest=mine.csv or emotion.epochs=5. See docs/search-spaces.md.",
    ),
]
RunOut = Annotated[
    Path, typer.Option(help="The run folder. Trials that it already holds are not trained again.")
]


@app.command(rich_help_panel="Training")
def run(
    space: Annotated[str, typer.Argument(help="A YAML file, or a name such as default, paper or rivals.")],
    out: RunOut,
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count the trials and estimate disk use.")
    ] = False,
    encoding: Encoding = None,
) -> None:
    """Train and compare emotion models and speaker codes, and write a report and the best models.

    For example: evenvoice run default --out runs/mine data.manifest=mine.csv
    """
    from evenvoice import pipeline

    if not dry_run:
        return _sweep(lambda: pipeline.run(space, out, overrides or (), encoding=encoding), out)
    needs = pipeline.dry_run(space, overrides or (), encoding=encoding)
    print(
        f"{needs.emotion_trials} emotion trials and {needs.code_trials} code trials on {needs.clips} clips."
    )
    print(f"{needs.clips_to_extract} clips to extract: about {needs.store_bytes / 1e9:.2f} GB in the store.")
    print(f"About {needs.folder_bytes / 1e9:.2f} GB in the run folder.", *needs.notes, sep="\n")


@app.command(rich_help_panel="Training")
def demo(overrides: Overrides = None, out: RunOut = Path("runs/demo")) -> None:
    """Compare the two papers' methods and evenvoice's own on a small synthetic corpus."""
    from evenvoice import pipeline

    _sweep(lambda: pipeline.demo(out, overrides or ()), out)


@app.command(rich_help_panel="Results")
def report(folder: Annotated[Path, typer.Argument(help="The --out of a run.")]) -> None:
    """Print a run folder's tables and answer, and write its report.html, table2.csv and table2.tex."""
    from evenvoice import pipeline

    pipeline.report(folder)
    _summarise(folder)


@app.command(rich_help_panel="Results")
def upgrade(
    models: Annotated[Path, typer.Argument(help="A folder in a run's models/, or the run folder.")],
) -> None:
    """Replace the copy of evenvoice's code that MLflow runs when it serves a stored model."""
    from evenvoice import pipeline

    print("MLflow now runs this version's code for:", *pipeline.upgrade(models), sep="\n")


@app.command(rich_help_panel="Results")
def register_model(
    model: Annotated[Path, typer.Argument(help="A folder in a run's models/, or the run folder.")],
    name: Annotated[str, typer.Option(help="The registered model, which is made if it is missing.")],
    alias: Annotated[
        str | None, typer.Option(help="An alias to move to this version, such as champion.")
    ] = None,
) -> None:
    """Put a model into the Model Registry of the MLflow that MLFLOW_TRACKING_URI names."""
    from evenvoice import model_registry

    address = model_registry.register_model(model, name, alias)
    print(f"Registered as {address}" + (f" and models:/{name}@{alias}" if alias else ""))


@app.command(rich_help_panel="Results")
def ui(
    folders: Annotated[list[Path], typer.Argument(help="The --out of each run.")],
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000,
) -> None:
    """Compare run folders in one MLflow UI."""
    from evenvoice.runtime.ui import serve

    serve(folders, port)


@app.command(rich_help_panel="Results")
def audit(
    predictions: Annotated[
        list[Path], typer.Argument(help="A table with id,speaker,valence,valence_pred,...; or one a seed.")
    ],
    baseline: Annotated[
        list[Path] | None, typer.Option(help="A baseline's table to compare with. Repeat it for each seed.")
    ] = None,
    by: Annotated[list[str] | None, typer.Option(help="A group column. By default, all of them.")] = None,
    categories: Annotated[list[str] | None, typer.Option(help="A target whose numbers are classes.")] = None,
    min_clips: Annotated[
        int | None, typer.Option(min=1, help="Leave out smaller groups. By default, as a sweep does.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure and group as JSON.")] = False,
    encoding: Encoding = None,
) -> None:
    """Measure any model's accuracy and fairness from its predictions."""
    from evenvoice.audit import audit
    from evenvoice.audit.text import audit_text

    found = audit(
        predictions, baseline or (), by or (), min_clips, encoding=encoding, categories=categories or ()
    )
    print(found.to_json() if as_json else audit_text(found))


@app.command(rich_help_panel="Training")
def extract(
    manifest: Annotated[Path, typer.Argument(help="A table of clips, such as `import` writes.")],
    out: Annotated[Path, typer.Option(help="The feature store. A sweep uses it with store.path=OUT.")],
    overrides: Overrides = None,
    encoding: Encoding = None,
) -> None:
    """Extract frame features and speaker embeddings into a feature store."""
    from evenvoice import pipeline

    clips = pipeline.extract(manifest, out, overrides or (), encoding=encoding)
    print(f"{out} holds the features of {len(clips)} clips.")


def _summarise(path: Path) -> None:
    from evenvoice.report.terminal import summary
    from evenvoice.results.folder import RunFolder

    print(summary(RunFolder(path.expanduser())))
    print(f"\nReport: {path / 'report.html'}")


def _sweep(start: Callable[[], object], out: Path) -> None:
    from evenvoice.results.folder import RunFolder

    failed = None
    try:
        start()
    except TrialsFailed as error:
        if RunFolder(out.expanduser()).has_attempt():
            raise  # The folder's tables are not this run's.
        failed = error
    print()
    _summarise(out)
    sweep = RunFolder(out.expanduser()).read_sweep()
    if sweep.chosen("emotion") and (out.expanduser() / "models").is_dir():
        plugins = sweep.space.get("plugins")
        named = f" {shlex.quote('plugins=' + ','.join(plugins))}" if plugins else ""
        has_features = sweep.space["data"].get("features")
        what, given = ("clips", "data.features=FILE") if has_features else ("audio", "AUDIO")
        print(f"Rate new {what}: evenvoice predict {shlex.quote(str(out))} {given}{named}")
    print(f"All trials: {out / 'trials.csv'}\nCompare them in MLflow: evenvoice ui {shlex.quote(str(out))}")
    if failed:
        raise failed
