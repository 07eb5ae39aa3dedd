"""Publishing a selected model in MLflow's Model Registry."""

from pathlib import Path

from evenvoice.bundles.best_model import find_bundle
from evenvoice.bundles.format import WAY_OUT, read_description, require_intact
from evenvoice.bundles.mlmodel import ALL_FILES
from evenvoice.errors import UserError
from evenvoice.runtime.mlflow.registry import add_version


def register_model(model: str | Path, name: str, alias: str | None = None) -> str:
    """Add a bundle as a version of the registered model `name`. Returns `models:/NAME/VERSION`.

    A run folder stands for the bundle that `predict` would take. A bundle that is already a version of this
    model gets no second one. An `alias`, such as champion, is moved to the version.
    """
    folder = find_bundle(Path(model).expanduser().absolute())
    require_intact(folder, bundle := read_description(folder))
    if missing := [file for file in ALL_FILES if not (folder / file).is_file()]:
        raise UserError(f"{folder} lacks {missing[0]}. {WAY_OUT}")
    if not name.strip() or set(name) & set("/:@#?%"):
        raise UserError(f"{name!r} cannot stand in an address. Give a name without / : @ # ? or %.")
    return f"models:/{name}/{add_version(folder, bundle, name, alias)}"
