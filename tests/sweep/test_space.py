import pytest

from evenvoice.codes.space import plan_packs
from evenvoice.config.space import load_space
from evenvoice.emotion.variants import VARIANTS
from evenvoice.errors import UserError
from evenvoice.sweep.packing import balance

DATA = "data.manifest=clips.csv"


@pytest.mark.parametrize("name", ["paper", "demo", "demo.yaml"])
def test_the_papers_sweep_has_31_emotion_trials(name):
    emotion = load_space(name, [DATA]).emotion
    packs = emotion.packs(dict.fromkeys(emotion.variants), [(12,)], [0])
    assert [len(pack) for pack in packs] == [1, 10, 10, 10]


def test_overrides_reach_their_fields_and_text_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = ["data.manifest=007: a=b.csv", "emotion.learning_rate=[1e-3, 1e-4]", "seeds=4", "codes=none"]
    space = load_space("paper", [*overrides, "encoder.speaker=none"])
    assert space.data.manifest == (tmp_path / "007: a=b.csv",)
    assert space.emotion.learning_rate == (1e-3, 1e-4)
    assert (space.seeds, space.codes, space.encoder.speaker) == ((4,), None, None)


def test_a_users_file_may_have_a_bom_and_a_bare_section(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes("\ufeffemotion:\r\nencoder:\r\n  speaker: none\r\n".encode())
    space = load_space(path, [DATA])
    assert (space.emotion.head, space.codes, space.encoder.speaker) == ("pooled", None, None)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("last", [(12,)]),
        ("1", [(1,)]),
        ("1.0", [(12,)]),
        ("[0.5, last, 12]", [(6, 12)]),
        ("[[3], [3, 0.75]]", [(3,), (3, 9)]),
    ],
)
def test_layers_are_numbers_or_shares_of_the_depth(layers, expected):
    assert load_space("default", [DATA, f"encoder.layers={layers}"]).encoder.layer_sets(12) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "no data is named"),
        ([DATA, "emotion.epoch=3"], r"emotion.epoch: no such key. Did you mean emotion.epochs\?"),
        ([DATA, "emotion.lambdas=[0.1, -1]"], "emotion.lambdas: .*greater than 0.*-1"),
        ([DATA, "emotion.lambdas=[]"], "emotion.lambdas"),
        ([DATA, "emotion.learning_rate=nan"], "emotion.learning_rate: .*finite"),
        ([DATA, "emotion.variants=[fair]"], "choose from baseline, fair_gender"),
        ([DATA, "emotion.variants=calibrated"], "add baseline"),
        ([DATA, "encoder.keep=pooled"], "encoder.keep is pooled, but emotion.head is gru_transformer"),
        ([DATA, "encoder.layers=-1"], "encoder.layers: a layer is"),
        ([DATA, "encoder.layers=[]"], "encoder.layers"),
        ([DATA, "epochs"], "Write key=value"),
        ([DATA, "seeds=[1,,2]"], "seeds is not valid YAML"),
        ([DATA, "emotion=none", "codes=none"], "nothing to run"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        load_space("paper", overrides)


@pytest.mark.parametrize("off", ["null", "none", "None"])
def test_a_file_turns_a_section_off_as_an_override_does(off, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"emotion: {off}\ncodes:\n")
    assert load_space(tmp_path / "mine.yaml", [DATA]).emotion is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("emotion:\n  epochs: 5\nemotion:\n  patience: 2", "emotion comes twice"),
        ("emotion.epochs: 5", "indented under its section"),
        ("seeds: 2024-13-45", "not valid YAML"),
        ("- emotion", "must hold sections"),
    ],
)
def test_a_mistake_in_a_file_is_named(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_space(tmp_path / "mine.yaml", [DATA])


def test_an_unknown_space_lists_the_shipped_ones():
    with pytest.raises(UserError, match="default, demo"):
        load_space("papr")


@pytest.mark.parametrize(
    ("workers", "sizes"), [(1, [10, 10, 10, 1]), (2, [10, 10, 6, 4, 1]), (16, [2] * 15 + [1]), (64, [1] * 31)]
)
def test_packs_shrink_as_workers_are_added_and_never_mix(workers, sizes):
    packs = [[0], *([10 * variant + at for at in range(10)] for variant in (1, 2, 3))]
    parts = balance(packs, workers)
    assert [len(part) for part in parts] == sizes
    assert sorted(trial for part in parts for trial in part) == [0, *range(10, 40)]
    assert all(len({trial // 10 for trial in part}) == 1 for part in parts)


def test_a_dictionary_of_overrides_equals_the_texts(tmp_path):
    section = {"lambdas": [1, 2]}
    given = {"data.manifest": tmp_path, "encoder.frames": tmp_path, "codes": None, "emotion": section}
    texts = [f"data.manifest={tmp_path}", f"encoder.frames={tmp_path}", "codes=none", "emotion.lambdas=[1,2]"]
    assert load_space("default", given, {"emotion.epochs": 2}) == load_space(
        "default", texts, "emotion.epochs=2"
    )
    assert section == {"lambdas": [1, 2]}


@pytest.mark.parametrize(
    "keys",
    [
        ["seeds", "emotion.learning_rate", "emotion.weight_decay"],
        ["emotion.lambdas", "emotion.learning_rate", "seeds"],
        ["codes.learning_rate", "codes.weight_decay", "codes.temperature"],
        ["codes.bits", "codes.opq_axes_per_bit", "seeds"],
    ],
)
def test_a_million_combinations_are_refused_before_any_is_made(keys):
    with pytest.raises(UserError, match="the limit is 100,000"):
        load_space("default", [DATA], dict.fromkeys(keys, tuple(range(1, 101))))


def test_a_list_of_a_million_values_is_refused_unread(tmp_path):
    (tmp_path / "mine.yaml").write_text(f"emotion:\nseeds: {list(range(10**6))}")
    with pytest.raises(UserError, match="the limit is 200 kB"):
        load_space(tmp_path / "mine.yaml", [DATA])


@pytest.mark.parametrize("name", ["default", "paper"])
def test_the_count_of_trials_is_that_of_the_packs(name):
    grids = ["emotion.dropout", "emotion.input_dropout", "codes.temperature", "codes.learning_rate"]
    others = [DATA, "encoder.layers=[[1], [2, 3]]", "codes.train_bits=[8, 40, 256]"]
    space = load_space(name, others, dict.fromkeys(grids, (0.1, 0.2)))
    emotion, seeds = space.emotion, space.seeds
    packs = emotion.packs(dict.fromkeys(emotion.variants), space.encoder.layer_sets(12), seeds)
    packs += plan_packs(space.codes, seeds, 192) + [emotion.adjustments(emotion.variants)] * len(seeds)
    fitted = len(seeds) * ("calibrated" in emotion.variants)
    assert space.most_trials() == sum(map(len, packs)) + fitted


def test_rivals_is_the_default_space_with_every_variant():
    default, rivals = (load_space(name, [DATA]) for name in ("default", "rivals"))
    assert set(default.emotion.variants) < set(rivals.emotion.variants) == set(VARIANTS)
    assert "rival" not in {VARIANTS[name].role for name in default.emotion.variants}
    everything = load_space("default", [DATA], {"emotion.variants": rivals.emotion.variants})
    assert (everything.seeds, everything.emotion, everything.codes) == (
        rivals.seeds,
        rivals.emotion,
        rivals.codes,
    )
