import pytest

from evenvoice.runtime.mlflow.database import prepare_database


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    prepare_database(path := tmp_path_factory.mktemp("empty") / "mlflow.db")
    return path
