"""Answers about a model that take seconds to find out. They are kept beside the model hub's cache."""

import json
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import huggingface_hub

from evenvoice.store.atomic import write_text
from evenvoice.store.digests import digest, file_digest


def remembered(question: dict[str, Any], find: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Of several processes with one question, the first finds the answer and the others wait for it."""
    path = None
    with ExitStack() as stack:
        # Without a cache that can be written, each process finds its own answer.
        with suppress(OSError, ValueError, LookupError, TypeError):
            path = huggingface_hub.cached_assets_path("evenvoice") / f"{digest(question, _software())}.json"
            with suppress(OSError):
                stack.enter_context(filelock.FileLock(path.with_suffix(".lock")))
            return json.loads(path.read_bytes())["answer"]
        answer = find()
        if path:
            with suppress(OSError):
                write_text(path, json.dumps({"question": question, "answer": answer}, indent=2))
        return answer


@cache
def _software() -> list[str]:
    """Other code may give another answer."""
    own = map(file_digest, sorted(Path(__file__).parent.rglob("*.py")))
    return [version("torch"), version("transformers"), *own]
