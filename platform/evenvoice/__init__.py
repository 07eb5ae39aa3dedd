"""Speaker-fair emotion regression, and speaker search with ordered binary codes."""

import os

# A thread that has run out of work spins before it sleeps: by default for many milliseconds, which on a busy
# machine it takes from the thread that it waits for. A fraction of one still bridges the gaps between
# operations. Each library reads its variable once, as it loads.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "19")
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# ONNX Runtime would report to its maker over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
