import numpy as np

from evenvoice.index.names import Names
from evenvoice.index.shards import Rows, Shard, Voiceprints


def test_20_bit_codes_come_back_exactly_under_their_names():
    bits = np.random.default_rng(0).random((70, 20)) < 0.5
    prints = Voiceprints(np.packbits(bits, axis=1), np.ones(70, np.float32), np.empty((70, 0), np.float16))
    rows = Shard.of(Rows(Names.of(np.arange(70).astype("S")), prints).to_arrays()).rows()
    returned = np.unpackbits(rows.prints.codes, axis=1)
    np.testing.assert_array_equal(returned, np.pad(bits, ((0, 0), (0, 4)))[rows.names.as_text().astype(int)])
