"""Where a command's results may go."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from evenvoice.errors import UserError


def require_writable(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Refuse before the long work what would fail after it, or would replace one of the job's inputs."""
    present = [path for path in inputs if path.exists()]
    for out in outputs:
        folder = next((parent for parent in out.parents if parent.exists()), out)
        if out.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"Cannot write the file {out}. Give another --out.")
        if out.exists() and any(out.samefile(path) for path in present):
            raise UserError(f"{out} is one of the inputs, and would be overwritten. Give another --out.")
