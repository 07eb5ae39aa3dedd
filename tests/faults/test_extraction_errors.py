"""What the driver makes of the errors that Ray gives in extraction, without processes."""

import errno
import logging
from unittest import mock

import pytest
import ray

from evenvoice.errors import Outage, UserError
from evenvoice.extraction.shards import Clip, Shard
from evenvoice.runtime.ray import extract
from evenvoice.runtime.ray.placement import Workers


@pytest.mark.parametrize("is_raised", [True, False], ids=["raised", "only logged"])
@pytest.mark.parametrize(
    ("error", "counts"),
    [
        (ray.exceptions.RuntimeEnvSetupError("pip could not install av"), [8, 8, 8]),
        (ray.exceptions.RaySystemError("the disk for spilling is full"), [8, 8, 8]),
        (ray.exceptions.OutOfMemoryError("the node was low on memory"), [8, 8, 4]),
    ],
)
def test_the_message_has_rays_cause_and_only_deaths_halve_the_workers(error, counts, is_raised, monkeypatch):
    def fail(*_):
        if is_raised:
            raise error
        logging.getLogger("ray.data.executor").error("Ignoring this exception", exc_info=error)
        return []

    monkeypatch.setattr(extract, "_written", passes := mock.Mock(side_effect=fail))
    monkeypatch.setattr(extract, "lost_nodes", set)
    monkeypatch.setattr(Workers, "wait_for_one", lambda _: None)
    with pytest.raises(UserError) as stopped:
        extract.extract_shards(None, [Shard([Clip("a", "a.wav", None, None, 1)], frozenset())], Workers(8, 0))
    assert str(error) in str(stopped.value)
    assert "memory" not in str(stopped.value).replace(str(error), "")
    assert [call.args[2].count for call in passes.call_args_list] == counts


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError(errno.ESTALE, "Stale file handle"), Outage),
        (FileNotFoundError(errno.ENOENT, "No such file"), UserError),
        (ValueError("a plug-in's mistake"), UserError),
    ],
)
def test_only_a_fault_that_may_pass_is_an_outage(error, kind):
    def decode(*_):
        raise error

    try:
        Shard([Clip("a", "a.wav", None, None, 1)], frozenset()).read(decode)
    except Exception as raised:
        assert type(extract._portable(raised)) is kind
    else:
        pytest.fail("The error was lost.")
