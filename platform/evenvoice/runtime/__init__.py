"""Runs a job's work on Ray or in this process, and logs it to MLflow. No other package imports either."""

import gc
import logging
import os

KEEP_FREED_MEMORY = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
"""The workers' environment. By default glibc frees each step's tensors, and faults them in again."""

# MLflow reads some of these when it is imported. A dead server would cost minutes a call at its own retries.
for _name, _value in {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}.items():
    os.environ.setdefault(_name, _value)

# A pooled connection leads nowhere once a notebook has removed or replaced a run folder's database.
if not {"MLFLOW_SQLALCHEMYSTORE_POOL_SIZE", "MLFLOW_SQLALCHEMYSTORE_MAX_OVERFLOW"} & os.environ.keys():
    os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")

# This logger prints the traceback of each error that MLflow then raises, as on a full disk.
logging.getLogger("mlflow.store.db.utils").addFilter(lambda record: record.levelno < logging.ERROR)


def collect_garbage_less_often() -> None:
    """For evenvoice's own processes, before they import torch and transformers.

    Those make many lasting objects, which Python would search for cycles again and again.
    """
    gc.set_threshold(10_000)
