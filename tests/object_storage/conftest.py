import uuid

import pytest
import s3fs

from s3_server import WEED, s3_server
from sweep.conftest import work  # noqa: F401


@pytest.fixture(scope="module")
def server(require, tmp_path_factory):
    require(WEED.exists(), "SeaweedFS: run .ci/install-tools")
    with s3_server(tmp_path_factory.mktemp("s3")) as started, pytest.MonkeyPatch.context() as patch:
        for name in "AWS_PROFILE", "AWS_SESSION_TOKEN":
            patch.delenv(name, raising=False)
        for name, value in started.variables.items():
            patch.setenv(name, value)
        started.files.mkdir("corpora")
        yield started
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def top(server):
    """An empty folder in the bucket."""
    return f"s3://corpora/{uuid.uuid4().hex}"


@pytest.fixture
def uploaded(server, top, small_corpus):
    """The URL of the small corpus's manifest, whose paths are relative."""
    server.files.put(f"{small_corpus.parent}/", f"{top}/", recursive=True)
    return f"{top}/{small_corpus.name}"
