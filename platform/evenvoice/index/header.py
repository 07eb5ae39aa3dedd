"""`index.json`, in the format that is written and in the earlier one."""

from pathlib import Path
from typing import Annotated, Final, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.errors import UserError
from evenvoice.index.contents import Kind
from evenvoice.index.shards import LAST_KEY

HEADER = "index.json"
FORMAT: Final = 3
FILE_NAME = r"(model|strangers|vectors|training|shard|directory)-[0-9a-f]{32}\.arrays"
FORMAT_2_FOLDER = r"arrays-[0-9a-f]{32}"

type FileName = Annotated[str, Field(pattern=f"^{FILE_NAME}$")]
type StoredFile = tuple[FileName, str]
"""A file's name and digest."""
type StoredPart = tuple[FileName, str, Annotated[int, Field(ge=0, le=LAST_KEY)], PositiveInt]
"""The same, and then the part's first key and its number of entries."""


class _Common(BaseModel):
    format: int
    kind: Kind
    entries: NonNegativeInt
    dimension: PositiveInt
    bits: PositiveInt
    keeps_vectors: bool
    calibrated: bool
    encoder: Checkpoint | None


class Header(_Common):
    format: Literal[3]
    seed: int
    learns_from_entries: bool
    beam: PositiveInt | None
    """None until there is a code."""
    model: StoredFile
    strangers: StoredFile
    vectors: StoredFile | None
    """A small gallery's file. It then has no shards."""
    training: StoredFile | None = None
    """A small gallery's training clips."""
    shards: list[StoredPart]
    directory: list[StoredPart]

    def file_names(self) -> set[str]:
        files = self.model, self.strangers, self.vectors, self.training, *self.shards, *self.directory
        return {file[0] for file in files if file}


class Header2(_Common):
    format: Literal[2]
    beam: PositiveInt
    arrays: Annotated[str, Field(pattern=f"^{FORMAT_2_FOLDER}$")]
    digests: dict[str, str]

    def file_names(self) -> set[str]:
        return {self.arrays}


_EITHER: TypeAdapter[Header | Header2] = TypeAdapter(
    Annotated[Header | Header2, Field(discriminator="format")]
)


def read_header(folder: Path) -> Header | Header2:
    try:
        return _EITHER.validate_json((folder / HEADER).read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UserError(f"{folder} is no index. Make one with `evenvoice index build`.") from error
    except ValidationError as error:
        if (fault := error.errors()[0])["type"] == "union_tag_invalid":
            raise UserError(
                f"The index {folder} has format {fault['ctx']['tag']}, and this evenvoice reads 2 and "
                f"{FORMAT}. Use the version that wrote it, or build it again in another folder."
            ) from error
        raise UserError(f"{folder / HEADER} is damaged. Restore it, or build the index elsewhere.") from error
