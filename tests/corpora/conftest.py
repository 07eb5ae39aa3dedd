from dataclasses import replace

import pandas as pd
import pytest

from evenvoice.corpora.manifest import read_manifest
from evenvoice.importing import import_corpus


@pytest.fixture
def imported(tmp_path):
    """Imports, and checks that the written manifest reads back as the returned one."""

    def run(kind, root, out="out/manifest.csv", **options):
        result = import_corpus(kind, root, tmp_path / out, **options)
        pd.testing.assert_frame_equal(read_manifest([result.path]), result.manifest, check_exact=True)
        return replace(result, manifest=result.manifest.set_index("id", drop=False))

    return run
