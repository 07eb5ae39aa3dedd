"""Keeping a command's result from replacing what the command reads."""

from collections.abc import Iterable
from pathlib import Path

from evenvoice.errors import UserError


def require_apart(out: Path, inputs: Iterable[Path]) -> None:
    if out.is_dir():
        raise UserError(f"{out} is a folder. Name the file to write.")
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise UserError(f"The result would replace {out}, which is an input. Choose another name.")
