"""A user's code, from its file through `pipeline.run` to the report and the bundle."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from evenvoice import pipeline, prediction
from evenvoice.codes.family import Training
from evenvoice.codes.plain import PlainFamily
from evenvoice.codes.protocol import retrieval_sets
from evenvoice.codes.space import CodeSpace, CodeTrial
from evenvoice.errors import TrialsFailed, UserError
from evenvoice.plugins import load_plugins
from evenvoice.store.embeddings import write_embeddings

EXAMPLE = Path(__file__).parents[2] / "examples" / "transform_code.py"
SIGNS = """
import numpy as np
from evenvoice import register

@register.code("signs")
class Signs:
    def __init__(self, bits, seed):
        self.bits, self.rng = bits, np.random.default_rng(seed)

    def fit(self, embeddings, speakers):
        self.planes = self.rng.standard_normal((self.bits, embeddings.shape[1]), dtype=np.float32)
        embeddings[:] = 0

    def encode(self, embeddings):
        return embeddings @ self.planes.T > 0

    def scores(self, queries, codes):
        return (self.encode(queries)[:, None] == codes).sum(axis=2)
"""


@pytest.fixture(autouse=True)
def _forget_plugins():
    yield
    load_plugins([])


@pytest.fixture(scope="module")
def corpus(synthetic_corpus):
    return synthetic_corpus(train=60, test=30)


@pytest.fixture
def run(corpus, tmp_path):
    write_embeddings(corpus, tmp_path / "voices.npz")
    (tmp_path / "space.yaml").write_text("codes: {methods: [signs, lsh], bits: [12, 32]}\nray: none")

    def run(source=SIGNS, *overrides):
        (tmp_path / "mine.py").write_text(source)
        files = {"plugins": tmp_path / "mine.py", "data.speaker_embeddings": tmp_path / "voices.npz"}
        settings = [*(f"{key}={path}" for key, path in files.items()), f"store.path={tmp_path / 'store'}"]
        trials = pipeline.run(tmp_path / "space.yaml", tmp_path / "out", [*settings, *overrides])
        return trials.set_index(["method", "bits"]).sort_index()

    return run


def test_the_example_beats_hashing_and_its_bundle_gives_its_accuracy(run, corpus, tmp_path, caplog):
    trials = run("", f"plugins={EXAMPLE}", "codes.methods=[transform, lsh]")
    own = trials.loc["transform"]
    assert own["selected"].all() and own["stored_bytes"].tolist() == [2, 4]
    assert (own["test/top1"] > trials.loc["lsh", "test/top1"]).all()
    assert "transform" not in CodeSpace().methods

    load_plugins([])
    page = pipeline.report(tmp_path / "out").read_text()
    assert "<dt>transform</dt><dd>A code from a plug-in." in page and "equal size" not in page
    bundle = tmp_path / "out/models/transform-32bits-seed0"
    with pytest.raises(UserError, match="from the plug-in transform_code"):
        prediction.load_code(bundle)
    model, sets = prediction.load_code(bundle, plugins=[EXAMPLE]), retrieval_sets(corpus)
    test = corpus.take(corpus.splits == "test")
    queries, units = (
        sets.test.queries + sets.mean,
        test.vectors / np.linalg.norm(test.vectors, axis=1)[:, None],
    )
    enrolled = test.take(np.abs(units[:, None] - queries).max(axis=2).min(axis=1) > 1e-6)
    found = model.scores(queries, model.encode(enrolled.vectors, enrolled.speakers)).argmax(axis=1)
    assert (found == sets.test.targets).mean() == pytest.approx(own.loc[32, "test/top1"])
    assert "has changed" not in caplog.text
    assert "plugin" not in json.loads((tmp_path / "out/models/lsh-32bits-seed0/bundle.json").read_text())


def test_a_users_lsh_scores_as_the_built_in_one_and_editing_it_changes_only_its_keys(run, tmp_path, caplog):
    first = run()
    figures = ["test/top1", "test/top5", "test/eer", "valid/top1", "stored_bytes"]
    pd.testing.assert_frame_equal(first.loc["signs", figures], first.loc["lsh", figures])
    (tmp_path / "mine.py").write_text(edited := SIGNS + "# edited\n")
    prediction.load_code(tmp_path / "out/models/signs-12bits-seed0", tmp_path / "mine.py")
    assert "The plug-in mine has changed" in caplog.text
    assert (run(edited)["trial"] != first["trial"]).tolist() == [False, False, True, True]


def test_mlflow_serves_it_when_given_the_plugin(run, corpus, tmp_path):
    import mlflow

    run()
    load_plugins([])
    bundle, file = tmp_path / "out/models/signs-12bits-seed0", str(tmp_path / "mine.py")
    served = mlflow.pyfunc.load_model(str(bundle), model_config={"plugins": file})
    codes = served.predict(pd.DataFrame({"embedding": corpus.vectors[:3].astype(float).tolist()}))["code"]
    assert codes.tolist() == prediction.load_code(bundle, [file]).encode(corpus.vectors[:3]).tolist()


@pytest.mark.slow
def test_a_worker_gives_the_same_figures(run, tmp_path):
    trials = run(SIGNS, "ray.cpus=1", "ray.gpus=0")
    assert trials.loc["signs", "test/top1"].equals(trials.loc["lsh", "test/top1"])
    assert (tmp_path / "out/models/signs-12bits-seed0").is_dir()


def test_a_code_that_is_too_large_and_cannot_be_restored_gets_notes(run, tmp_path):
    source = SIGNS.replace("self.planes", "self.model['planes']").replace(".T > 0", ".T")
    trials = run(source.replace("speakers):", "speakers):\n        self.model = {}"))
    assert trials.loc["signs", "stored_bytes"].tolist() == [48, 128]
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("not compared at equal size") == page.count("signs has no bundle") == 1
    assert {path.name[:3] for path in (tmp_path / "out/models").iterdir()} == {"lsh"}


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (".T > 0", ".T[:, 0] @ embeddings > 0", "encode of the code signs must give a code for each"),
        ("return embeddings", "embeddings", "encode of the code signs must give a NumPy array.*NoneType"),
        ("sum(axis=2)", "sum(axis=1)", "scores of the code signs must give queries × codes"),
        ("sum(axis=2)", "sum(axis=2) * np.nan", "scores of the code signs gave NaN"),
        ("embeddings[:] = 0", "1 / 0", r"ZeroDivisionError.*mine.py, line 12"),
    ],
)
def test_a_faulty_code_fails_its_own_trials_clearly(run, right, wrong, message):
    with pytest.raises(TrialsFailed, match=f"2 of 4 trials failed:\n.*{message}"):
        run(SIGNS.replace(right, wrong))


def test_a_class_without_scores_is_refused_before_any_work(run):
    with pytest.raises(UserError, match="lacks scores"):
        run(SIGNS.replace("def scores", "def score"))


def test_fit_gets_the_training_clips_and_attributes_come_back_as_they_were(corpus):
    class Keeper:
        def __init__(self, bits, seed): ...

        def fit(self, embeddings, speakers):
            self.speakers = np.unique(speakers).astype(int)
            self.books, self.pair = [np.eye(size) for size in range(1, 13)], (1, 2.5)
            self.scale, self.is_fitted = np.float32(2), True

        def encode(self, embeddings):
            return (embeddings[:, 0] * 100).astype(np.int8)

        def scores(self, queries, codes):
            return -abs(self.encode(queries)[:, None] - codes.astype(int))

    sets, family = retrieval_sets(corpus), PlainFamily("keeper", Keeper)
    training = Training(sets.train, sets.train_speakers, torch.device("cpu"))
    fitted = family.fit(CodeTrial(method="keeper", bits=8, seed=0), training)
    copy = family.restore(dict(sorted(fitted.weights.items())), 8, 0).instance
    assert (fitted.stored_bytes, fitted.notes) == (1, [])
    assert len(copy.speakers) == 54 and copy.speakers.max() < 60
    assert repr(sorted(vars(copy).items())) == repr(sorted(vars(fitted.scorer.instance).items()))
