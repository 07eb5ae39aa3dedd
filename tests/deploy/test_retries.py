"""Which endings of a command take away a RayJob's retries. test_api_server.py sends the real request."""

import errno

import huggingface_hub
import pytest
from huggingface_hub.errors import HFValidationError, LocalEntryNotFoundError

from evenvoice import pipeline
from evenvoice.cli import app
from evenvoice.encoders.lookup import find_encoder
from evenvoice.errors import TrialsFailed
from evenvoice.results.folder import RunFolder
from evenvoice.runtime import kubernetes


@pytest.fixture
def is_retried(monkeypatch):
    asked = []
    monkeypatch.setenv("EVENVOICE_RAYJOB", "sweep")
    monkeypatch.setattr(kubernetes, "_forgo_retries", asked.append)

    def check(call, *arguments):
        asked.clear()
        with pytest.raises(BaseException), kubernetes.failing_once():  # noqa: B017
            call(*arguments)
        return not asked

    return check


def raising(error):
    def call(*_, **__):
        raise error

    return call


def test_a_mistake_in_the_command_or_its_files_is_not_retried(is_retried, tmp_path):
    assert not is_retried(app, ["run", "paper", "--output", "out"])
    assert not is_retried(pipeline.run, "paper", tmp_path, [f"data.manifest={tmp_path}/missing.csv"])
    (plugin := tmp_path / "mine.py").write_text("import no_such_library")
    assert not is_retried(pipeline.run, "paper", tmp_path, [f"plugins={plugin}"])
    assert not is_retried(raising(TrialsFailed("its loss became nan")))


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ESTALE, "Stale file handle"),
        RuntimeError(),
        TrialsFailed("", lost_workers=True),
        KeyboardInterrupt(),
        SystemExit(130),
    ],
)
def test_what_a_user_did_not_cause_is_retried(error, is_retried):
    assert is_retried(raising(error))


@pytest.mark.parametrize(
    ("error", "retried"), [(LocalEntryNotFoundError(""), True), (HFValidationError(), False)]
)
def test_a_hub_that_is_down_is_retried_and_a_wrong_name_is_not(error, retried, is_retried, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raising(error))
    assert is_retried(find_encoder, "some/model", "speaker") == retried


def test_a_folder_that_an_earlier_try_still_holds_is_retried(is_retried, tmp_path):
    with RunFolder(tmp_path).locked():
        assert is_retried(RunFolder(tmp_path).locked().__enter__)
