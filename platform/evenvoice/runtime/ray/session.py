"""Joins a Ray cluster, or starts a private Ray that neither listens nor reaches beyond this machine."""

import gc
import logging
import os
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import joblib
import ray

from evenvoice.errors import Outage
from evenvoice.progress import said_if_slow
from evenvoice.runtime import KEEP_FREED_MEMORY
from evenvoice.runtime.ray import internals
from evenvoice.runtime.ray.environment import variables_restored, variables_set
from evenvoice.runtime.ray.placement import Workers, place
from evenvoice.runtime.ray.worker_checks import require_evenvoice_on_nodes
from evenvoice.runtime.settings import RaySettings

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_NO_USAGE_STATS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled:"}
_ONE_MACHINE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def ray_session(settings: RaySettings) -> Iterator[Workers]:
    """Connect to Ray, and yield the workers for a small job."""
    with connected(settings):
        yield place(settings, useful_gpus=1, useful_cpus=1)


@contextmanager
def connected(settings: RaySettings) -> Iterator[bool]:
    """Yields whether the Ray is private. One that the caller has started is used, and left running."""
    address = settings.address or os.environ.get("RAY_ADDRESS") or "local"
    is_private = address == "local" and not ray.is_initialized()
    with ExitStack() as stack:
        if not ray.is_initialized():
            # Ray points `breakpoint()` at its own debugger, and leaves it so after it has shut down.
            stack.enter_context(variables_restored(["PYTHONBREAKPOINT"]))
            stack.enter_context(internals.notices_kept_off_standard_output())
            step = "Starting Ray" if is_private else f"Joining Ray at {address}"
            with said_if_slow(step), internals.own_sigterm_handler_kept():
                stack.enter_context(_private_ray(settings) if is_private else _joined(address))
        if not is_private:
            require_evenvoice_on_nodes()
        try:
            yield is_private
        except KeyboardInterrupt as interruption:
            # Tune frees its workers only when it is collected, and a caller's own Ray lives on.
            traceback.clear_frames(interruption.__traceback__)
            gc.collect()
            raise


def quiet_ray_data() -> None:
    """Turn off Ray Data's progress bars and messages, since evenvoice shows its own."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def rows_of(dataset: "ray.data.Dataset") -> Iterator[dict[str, Any]]:
    """Run the dataset and yield its rows.

    `iter_rows` has threads that outlive an error, and end the process mutely when Ray has shut down.
    """
    for bundle in dataset.iter_internal_ref_bundles():
        for block in ray.get(bundle.block_refs):
            yield from ray.data.block.BlockAccessor.for_block(block).iter_rows(public_row_format=True)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        ray.init(address=address, runtime_env={"env_vars": KEEP_FREED_MEMORY}, **_QUIET)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise Outage(
            f"Cannot join the Ray cluster at {address} (ray.address or RAY_ADDRESS): {error}"
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private_ray(settings: RaySettings) -> Iterator[None]:
    # Ray's own count heeds a container's quota, but not the cores that taskset or Slurm allow.
    cpus = settings.cpus or joblib.cpu_count()
    with (
        tempfile.TemporaryDirectory() as home,
        internals.held_to_loopback(),
        internals.token_required(),
        # Ray Data asks again in this process, at each dataset.
        variables_set(_NO_USAGE_STATS),
    ):
        _mirror_home(Path(home))
        try:
            with (
                variables_set(_ONE_MACHINE | KEEP_FREED_MEMORY | {"HOME": home}),
                internals.ray_shielded_from_sigterm(),
            ):
                ray.init(address="local", num_cpus=cpus, include_dashboard=False, **_QUIET)
            yield
        finally:
            ray.shutdown()


def _mirror_home(home: Path) -> None:
    """Fill a private HOME for Ray, whose head asks cloud metadata addresses unless it finds a marker there.

    Links keep the user's caches and tokens in the workers' reach.
    """
    marker = home / "ray_bootstrap_config.yaml"
    marker.write_text("{}")
    # Where the user's home is read-only, Ray makes its token in the private one.
    with suppress(OSError, RuntimeError):
        (Path.home() / ".cache").mkdir(exist_ok=True)
        internals.create_token()
    with suppress(OSError):
        for entry in Path.home().iterdir():
            if entry.name != marker.name:
                (home / entry.name).symlink_to(entry)
