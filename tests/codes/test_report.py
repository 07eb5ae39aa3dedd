import re

import torch

from evenvoice.codes.protocol import retrieval_sets
from evenvoice.codes.space import CodeSpace, plan_packs
from evenvoice.codes.trials import train_pack
from evenvoice.config.space import load_space
from evenvoice.report.page import write_report
from evenvoice.results.folder import RunFolder, Sweep, Trial


def test_the_report_shows_the_papers_four_experiments(synthetic_corpus, tmp_path):
    sets, folder, trials = retrieval_sets(synthetic_corpus(train=60, test=30)), RunFolder(tmp_path), []
    space = CodeSpace(
        methods=["dense", "pca", "oae", "obae", "nested"], bits=[8, 32], train_bits=32, epochs=3
    )
    for pack in plan_packs(space, [0], sets.dimension):
        for settings, result in train_pack(pack, sets, torch.device("cpu")):
            trials.append(
                Trial(key=str(len(trials)), kind="codes", params=settings.params(), data_fingerprint="")
            )
            folder.save(trials[-1], result, "")
            assert not re.search("[@=+,(%]", "".join([*result.metrics, *result.curves]))
    keys = [trial.key for trial in trials]
    folder.write_sweep(
        Sweep(id="", commit="", space={"seeds": [0]}, synthetic=True, trials=trials, notes=[], selected=keys)
    )
    page = write_report(folder).read_text()
    for words in "top-5", "the bit test", "The orderliness test", "tree answers", "minDCF", "open set, 1%":
        assert words in page
    assert page.count("<figure") == 2 and "among 30 enrolled speakers" in page


def test_the_shipped_bit_test_reaches_1024_bits():
    space = load_space("bit_test", ["data.speaker_embeddings=any.npz"]).codes
    widest = {trial.method for pack in plan_packs(space, [0], 192) for trial in pack if trial.bits == 1024}
    assert widest == {"dense", "lsh", "obae", "nested"}
