"""Puts bundles into MLflow's Model Registry, and fetches them by their MLflow addresses."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from evenvoice.bundles.format import DESCRIPTION, Bundle
from evenvoice.bundles.mlmodel import ALL_FILES
from evenvoice.errors import Outage, UserError
from evenvoice.runtime.mlflow.database import named_database, prepare_database, tracking_server
from evenvoice.runtime.mlflow.experiments import ExperimentChoice, open_experiments
from evenvoice.runtime.mlflow.runs import BUNDLE_TAG, KIND_TAG, TRIAL_TAG, bundle_digest

if TYPE_CHECKING:
    from mlflow import MlflowClient

_FORMS = "models:/NAME/VERSION, models:/NAME@ALIAS or runs:/RUN_ID/model"


def is_address(model: str | Path) -> bool:
    return str(model).startswith(("models:/", "runs:/"))


@contextmanager
def downloaded(address: str) -> Iterator[Path]:
    """A temporary copy of the bundle at this address. None is kept, since an alias may move."""
    server = _server(f"To read {address}")
    if (database := named_database()) and not database.exists():
        raise UserError(f"MLFLOW_TRACKING_URI names {database}, which does not exist.")
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory(prefix="evenvoice-model-") as scratch:
        with _explained(f"MLflow did not give {address}", f"An address is {_FORMS}."):
            folder = Path(download_artifacts(address, dst_path=scratch, tracking_uri=server))
        if not (folder / DESCRIPTION).is_file():
            raise UserError(f"{address} is no evenvoice model. An address is {_FORMS}, of a selected trial.")
        yield folder


def add_version(folder: Path, bundle: Bundle, name: str, alias: str | None) -> str:
    """Make a bundle a version of the registered model `name`, unless it is one. Returns the version."""
    server = _server("To register a model")
    if database := named_database():
        prepare_database(database)
    from mlflow import MlflowClient

    tags = {BUNDLE_TAG: bundle_digest(folder), TRIAL_TAG: bundle.trial, KIND_TAG: bundle.kind}
    tags["synthetic"] = str(bundle.synthetic).lower()
    with _explained(f"MLflow did not register {name}"):
        client = MlflowClient(server)
        _ensure_registered_model(client, name)
        same = client.search_model_versions(f"tags.`{BUNDLE_TAG}` = '{tags[BUNDLE_TAG]}'")
        if not (version := next((one.version for one in same if one.name == name), None)):
            version = _new_version(client, folder, bundle, name, tags)
    if alias:
        with _explained(f"The model is models:/{name}/{version}, but MLflow refused its alias"):
            client.set_registered_model_alias(name, alias, version)
    return str(version)


def _ensure_registered_model(client: "MlflowClient", name: str) -> None:
    from mlflow import MlflowException

    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _new_version(
    client: "MlflowClient", folder: Path, bundle: Bundle, name: str, tags: dict[str, str]
) -> str:
    """A version gets its own copy of the files. A run's copy follows the run folder, and so may change."""
    database = named_database()
    artifacts = database.with_name("mlartifacts") if database else None
    experiment = open_experiments(client, ExperimentChoice.from_environment(), [bundle.kind], artifacts)[
        bundle.kind
    ]
    runs = client.search_runs([experiment], f"tags.`{BUNDLE_TAG}` = '{tags[BUNDLE_TAG]}'", max_results=1)
    run = runs[0].info.run_id if runs else None
    params = {key: str(value) for key, value in bundle.params.items()}
    copy = client.create_logged_model(experiment, bundle.name, run, tags, params).model_id
    try:
        for file in ALL_FILES:
            client.log_model_artifact(copy, str(folder / file))
    except BaseException:
        with suppress(Exception):
            client.delete_logged_model(copy)
        raise
    client.finalize_logged_model(copy, "READY")
    description = f"{bundle.name}{', trained on synthetic speech' * bundle.synthetic}. Its card is README.md."
    return client.create_model_version(
        name, f"models:/{copy}", run, tags, description=description, model_id=copy
    ).version


def _server(purpose: str) -> str:
    """Without one, MLflow would make an empty database in the current folder."""
    if not (server := tracking_server()):
        raise UserError(
            f"{purpose}, set MLFLOW_TRACKING_URI to your MLflow server, "
            "or to a database of its own, such as sqlite:///registry/mlflow.db."
        )
    return server


@contextmanager
def _explained(failure: str, advice: str = "") -> Iterator[None]:
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        if isinstance(error.__cause__ or error.__context__, OSError):
            raise Outage(f"{failure}. Check MLFLOW_TRACKING_URI and the server.\n{error}") from error
        raise UserError(f"{failure}: {error}\n{advice}".strip()) from error
