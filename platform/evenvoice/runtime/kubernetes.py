"""Keeps KubeRay from retrying a job that would only fail again.

KubeRay retries a failed RayJob whatever its exit code, so the job itself takes its retries away.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evenvoice.errors import WRONG_PATH, Outage, TrialsFailed, UserError

log = logging.getLogger(__name__)

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT_SECONDS = 20
_USAGE_ERROR = 2


@contextmanager
def failing_once() -> Iterator[None]:
    """Around a command: if it ends in a user's mistake, the RayJob that runs it is not tried again."""
    try:
        yield
    except BaseException as error:
        if (name := os.environ.get("EVENVOICE_RAYJOB")) and _would_recur(error):
            _forgo_retries(name)
        raise


def _would_recur(error: BaseException) -> bool:
    """Whether the same command would end the same way on a new cluster. In doubt, it would not."""
    if isinstance(error, SystemExit):
        return error.code == _USAGE_ERROR
    if isinstance(error, TrialsFailed):
        return not error.lost_workers
    return isinstance(error, UserError | WRONG_PATH) and not isinstance(error, Outage)


def _forgo_retries(name: str) -> None:
    import ssl
    from urllib.request import Request, urlopen

    try:
        namespace, token = ((_SERVICE_ACCOUNT / file).read_text() for file in ("namespace", "token"))
        server = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format_map(os.environ)
        patch = Request(
            f"{server}/apis/ray.io/v1/namespaces/{namespace}/rayjobs/{name}",
            b'{"spec": {"backoffLimit": 0}}',
            {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"},
            method="PATCH",
        )
        trust = ssl.create_default_context(cafile=_SERVICE_ACCOUNT / "ca.crt")
        urlopen(patch, timeout=_TIMEOUT_SECONDS, context=trust).close()
    except (OSError, KeyError) as error:
        log.warning("The RayJob %s will be retried, because its backoffLimit was not set: %s", name, error)
    else:
        log.warning("The RayJob %s is not retried, because another try would fail in the same way.", name)
