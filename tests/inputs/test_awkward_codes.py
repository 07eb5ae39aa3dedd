import numpy as np

from evenvoice.index.gallery import Voiceprints, arrange


def test_20_bit_codes_come_back_exactly_under_their_names():
    bits = np.random.default_rng(0).random((70, 20)) < 0.5
    prints = Voiceprints(np.packbits(bits, axis=1), np.ones(70, np.float32), np.empty((70, 0), np.float16))
    gallery = arrange(np.arange(70).astype("S"), prints, 20)
    returned = np.unpackbits(gallery.voiceprints().codes, axis=1)
    np.testing.assert_array_equal(returned, np.pad(bits, ((0, 0), (0, 4)))[gallery.names.astype(int)])
