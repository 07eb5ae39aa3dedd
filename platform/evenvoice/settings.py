"""The base of every component's settings."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
)

from evenvoice.locations import Locations, all_located, located, require_on_disk

Precision = Literal["auto", "bf16", "fp32"]
EncoderPrecision = Literal["auto", "fp32", "int16", "bf16"]

Value = TypeVar("Value")
Grid = Annotated[
    tuple[Value, ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    AfterValidator(lambda values: tuple(dict.fromkeys(values))),
    Field(min_length=1),
]
"""One value or a list of them. Repeats count once."""

# Ray's workers run in other folders.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: require_on_disk(path).expanduser().absolute())]


def _tables(given: Locations) -> tuple[Path, ...]:
    if not (tables := all_located(given)):
        raise ValueError("name at least one table")
    return tuple(dict.fromkeys(table.absolute() for table in tables))


Tables = Annotated[
    tuple[Path, ...], PlainValidator(_tables), PlainSerializer(lambda tables: list(map(str, tables)))
]
"""One table or a list of them: files, objects or DataFrames."""
Table = Annotated[Path, PlainValidator(lambda given: located(given).absolute()), PlainSerializer(str)]


class Settings(BaseModel):
    """Immutable and hashable. A misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
