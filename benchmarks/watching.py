"""Runs the `evenvoice` command as a user would, and takes its time and memory."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

EVENVOICE = Path(sys.executable).with_name("evenvoice")


class Watched(NamedTuple):
    seconds: float
    driver_gb: list
    """Ten times a second. A process's own memory leaves out mapped files."""
    largest_gb: float
    """The most that any one process held."""


def watch(*arguments):
    start, driver_gb, largest_gb = time.perf_counter(), [], 0
    driver = psutil.Popen([EVENVOICE, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            # Listing the children is too slow to do each time.
            processes = [driver, *(driver.children(recursive=True) if len(driver_gb) % 5 == 0 else ())]
            own = [
                (memory.rss - memory.shared) / 1e9 for memory in map(psutil.Process.memory_info, processes)
            ]
            driver_gb.append(own[0])
            largest_gb = max(largest_gb, *own)
        time.sleep(0.1)
    assert driver.returncode == 0, arguments
    return Watched(time.perf_counter() - start, driver_gb, largest_gb)
