"""Calls an importer with a command's options, and makes a draft of the table that a user's own returns."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack, get_args, get_origin

import pandas as pd
from pydantic import ConfigDict, TypeAdapter, ValidationError

from evenvoice.corpora.columns import role_of
from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.importers.table import TableOptions, draft_of_table
from evenvoice.corpora.tables import read_table, table_folder
from evenvoice.errors import UserError, described
from evenvoice.locations import located
from evenvoice.register import Method

# The options that have a flag of their own. Any other is given with --option.
_FLAGS = {name: f"--{name}" for name in ("audio", "also", "scale", "encoding", "split", "seed")}
_FLAGS |= {"pattern": "--pattern", "join": "--join", "targets": "--target"}
_FLAGS |= {"columns": "--column", "min_clips": "--min-clips"}

Parameters = Mapping[str, inspect.Parameter]


def call_importer(importer: Method, root: Path, options: Mapping[str, Any]) -> Draft:
    """An option that is None counts as not given, and text is converted to its parameter's type."""
    function = importer.load()
    own = _keywords(function)
    # A user's table goes on through `import table`, so that importer's options apply to it too.
    for_table = {} if importer.is_built_in else _keywords(draft_of_table, after=3)
    given = _checked(importer.name, {**for_table, **own}, options)
    if importer.is_built_in:
        return function(root, **given)
    try:
        table = function(root, **{name: given[name] for name in given if name in own})
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"The importer {importer.name} fails: {described(error)}") from error
    if not isinstance(table, pd.DataFrame):
        raise UserError(
            f"The importer {importer.name} returns {type(table).__name__}. "
            "Return a pandas DataFrame with a row for each clip."
        )
    if table.empty:
        raise UserError(f"The importer {importer.name} returns no clips for {root}. Check the path.")
    name, folder = located(table, f"{importer.name}'s table"), root if root.is_dir() else table_folder(root)
    cells = read_table(name)
    for column in cells:
        if role_of(column) == "path":
            # An id is made of the path, and must not depend on where the corpus lies.
            cells[column] = cells[column].str.removeprefix(f"{folder}/")
    rest = {"scale": importer.traits["scale"]} | {key: given[key] for key in given if key not in own}
    draft = draft_of_table(cells, name, folder, **rest)
    return replace(draft, sources=[*draft.sources, *[root] * root.is_file()])


def _keywords(function: Callable[..., Any], after: int = 1) -> Parameters:
    """The named parameters that follow the first `after`."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError as error:
        raise UserError(f"The importer's annotations name what its file does not import: {error}.") from error
    parameters = list(signature.parameters.values())[after:]
    if parameters and parameters[-1].annotation == Unpack[TableOptions]:
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=wanted)
            for name, wanted in inspect.get_annotations(TableOptions).items()
        ]
    return {one.name: one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}


def _checked(kind: str, parameters: Parameters, options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in parameters:
            takes = ", ".join(map(_flag, parameters)) or "no options"
            raise UserError(f"`import {kind}` has no {_flag(name)}. It takes {takes}.")
    for name, parameter in parameters.items():
        if name not in given and parameter.default is parameter.empty:
            raise UserError(f"`import {kind}` needs {_flag(name)}.")
    return {name: _converted(kind, parameters[name], value) for name, value in given.items()}


def _converted(kind: str, parameter: inspect.Parameter, value: Any) -> Any:
    wanted = parameter.annotation
    if wanted is parameter.empty:
        wanted = Any if parameter.default in (None, parameter.empty) else type(parameter.default)
    if get_origin(wanted) is Literal and value not in get_args(wanted):
        choices = ", ".join(map(str, get_args(wanted)))
        raise UserError(f"`import {kind}` has no {parameter.name} {value!r}. Choose from: {choices}.")
    if not isinstance(value, str):
        return value
    try:
        return TypeAdapter(wanted, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(value)
    except ValidationError as error:
        raise UserError(f"{_flag(parameter.name)} is {value!r}. {error.errors()[0]['msg']}.") from error


def _flag(name: str) -> str:
    return _FLAGS.get(name, f"--option {name}")
