from sweep.conftest import work  # noqa: F401
