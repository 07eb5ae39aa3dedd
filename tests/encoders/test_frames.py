from functools import partial

import numpy as np
import pytest
import torch
import transformers

import tiny_checkpoints as tiny
from evenvoice.encoders import packing, windows
from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.frames import FrameEncoder
from evenvoice.errors import UserError

CPU = torch.device("cpu")
ALL_LAYERS = range(tiny.DEPTH + 1)
FAMILIES = {
    "hubert": tiny.save_hubert,
    "hubert-variant": partial(
        tiny.save_hubert,
        conv_pos_batch_norm=True,
        feat_proj_layer_norm=False,
        num_conv_pos_embeddings=15,
        conv_bias=True,
        hidden_act="swish",
    ),
    "wav2vec2": tiny.save_wav2vec2,
    "wav2vec2-narrow-groups": partial(tiny.save_wav2vec2, num_conv_pos_embedding_groups=4),
    "wav2vec2-large": partial(tiny.save_wav2vec2, **tiny.LARGE_LAYOUT),
    "wavlm": tiny.save_wavlm,
    "wavlm-large": partial(tiny.save_wavlm, **tiny.LARGE_LAYOUT | {"conv_bias": False}),
    "whisper": tiny.save_whisper,
}


@pytest.fixture(scope="module", params=FAMILIES)
def checkpoint(request, tmp_path_factory):
    return locate(str(FAMILIES[request.param](tmp_path_factory.mktemp(request.param))))


@pytest.fixture(scope="module")
def hubert(tmp_path_factory):
    return locate(str(tiny.save_hubert(tmp_path_factory.mktemp("hubert"))))


@torch.inference_mode()
def stock_layers(checkpoint, waves):
    """[layers, frames, width] for each clip alone, from transformers in fp32."""
    preprocess = transformers.AutoFeatureExtractor.from_pretrained(checkpoint.folder())
    model = transformers.AutoModel.from_pretrained(checkpoint.folder(), dtype=torch.float32)
    positions = model.encoder.embed_positions.weight if model.config.model_type == "whisper" else None
    results, own_length = [], {} if positions is None else {"padding": "longest"}
    for wave in waves:
        inputs = preprocess(wave, sampling_rate=16_000, return_tensors="pt", **own_length)
        signal = inputs[model.main_input_name]
        if positions is None:
            output = model(**inputs, output_hidden_states=True)
        else:
            # Whisper insists on twice as many spectra as it has positions; a half admits an odd number.
            model.encoder.config.__dict__["max_source_positions"] = signal.shape[2] / 2
            model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(
                positions[: (signal.shape[2] + 1) // 2]
            )
            output = model.encoder(signal, output_hidden_states=True)
        real = inputs.attention_mask.sum() if model.config.model_type == "wav2vec2-bert" else None
        results.append(torch.cat([*output.hidden_states[:-1], output.last_hidden_state])[:, :real].numpy())
    return results


def by_layer(clip, layers):
    return clip.frames.astype(np.float32).reshape(len(clip.frames), layers, -1).swapaxes(0, 1)


def assert_features_equal(clip, layers):
    assert (clip.frames.dtype, clip.statistics.dtype) == (np.float16, np.float32)
    np.testing.assert_allclose(by_layer(clip, len(layers)), layers, rtol=1e-3, atol=2e-4)
    np.testing.assert_allclose(clip.statistics, np.stack([layers.mean(1), layers.std(1)], axis=1), atol=5e-5)


def worst_mean_cosine(clips, references):
    return min(
        torch.cosine_similarity(torch.tensor(by_layer(clip, len(layers))), torch.tensor(layers), dim=2)
        .mean(1)
        .min()
        for clip, layers in zip(clips, references, strict=True)
    )


@pytest.mark.parametrize("path", ["fast", "stock"])
def test_fp32_equals_transformers_on_each_clip_alone(checkpoint, device, waves, path):
    clips = FrameEncoder(checkpoint, device, "fp32", path).encode(waves, ALL_LAYERS)
    for clip, layers in zip(clips, stock_layers(checkpoint, waves), strict=True):
        assert_features_equal(clip, layers)


@pytest.mark.parametrize(("precision", "least"), [("bf16", 0.999), ("int16", 0.99999)])
def test_lower_precisions_stay_close(checkpoint, device, waves, precision, least):
    clips = FrameEncoder(checkpoint, device, precision, "fast").encode(waves, ALL_LAYERS)
    assert worst_mean_cosine(clips, stock_layers(checkpoint, waves)) > least


@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
@pytest.mark.slow
def test_lower_precisions_stay_close_with_published_weights_on_real_speech(name, speech):
    checkpoint = locate(name)
    references = stock_layers(checkpoint, speech)
    for precision, least in ("bf16", 0.995), ("int16", 0.9995):
        encoder = FrameEncoder(checkpoint, CPU, precision, "fast")
        assert worst_mean_cosine(encoder.encode(speech, range(encoder.shape.depth + 1)), references) >= least


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int16"])
def test_silence_gives_finite_features(checkpoint, device, precision, waves):
    silent = [np.zeros(8_000, np.float32), np.full(1_600, 0.25, np.float32)]
    for clip in FrameEncoder(checkpoint, device, precision, "fast").encode([*silent, waves[0]], ALL_LAYERS):
        assert np.isfinite(clip.frames).all() and np.isfinite(clip.statistics).all()


def test_clips_return_in_their_order_from_several_packs(hubert, device, waves, monkeypatch):
    monkeypatch.setattr(packing, "CPU_PACK_SAMPLES", 40_000)
    monkeypatch.setattr(packing, "GPU_PACK_SAMPLES", 40_000)
    clips = FrameEncoder(hubert, device, "fp32", "fast").encode(waves, ALL_LAYERS)
    for clip, layers in zip(clips, stock_layers(hubert, waves), strict=True):
        assert_features_equal(clip, layers)


@pytest.mark.parametrize("save", [tiny.save_hubert, tiny.save_whisper])
def test_a_long_clip_is_its_windows_joined(save, tmp_path, waves):
    checkpoint = locate(str(save(tmp_path)))
    long = np.resize(waves[2], windows.LONGEST_WINDOW + 1) * np.linspace(0, 1, windows.LONGEST_WINDOW + 1)
    long = long.astype(np.float32)
    full, joined = FrameEncoder(checkpoint, CPU, "fp32", "fast").encode([long[1:], long], ALL_LAYERS)
    whole, *halves = stock_layers(checkpoint, [long[1:], long[:240_001], long[240_001:]])
    assert_features_equal(full, whole)
    assert_features_equal(joined, np.concatenate(halves, axis=1))


def test_threads_that_share_the_clips_give_the_same_features(hubert, waves):
    encoder, before, results = FrameEncoder(hubert, CPU, "int16", "fast"), torch.get_num_threads(), []
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            results.append([clip.statistics for clip in encoder.encode(waves, [])])
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    np.testing.assert_allclose(*results, atol=1e-4)


def test_frames_hold_the_layers_asked_for_in_that_order(hubert, waves):
    encoder = FrameEncoder(hubert, CPU, "fp32", "fast")
    (every,), (some,), (none,) = (encoder.encode(waves[:1], layers) for layers in (ALL_LAYERS, [2, 0], []))
    np.testing.assert_array_equal(by_layer(some, 2), by_layer(every, 3)[[2, 0]])
    assert none.frames is None
    np.testing.assert_array_equal(none.statistics, every.statistics)
    assert encoder.encode([], [0]) == []


def test_bad_requests_are_named(hubert, waves):
    encoder = FrameEncoder(hubert, CPU, "fp32")
    with pytest.raises(UserError, match=r"no layer 3\. Choose from 0 to 2"):
        encoder.encode(waves, [3])
    with pytest.raises(UserError, match=r"Clip 1 has the shape \(399,\)"):
        encoder.encode([waves[0], waves[0][:399]], [0])


OTHERS = {
    "data2vec-audio": partial(tiny.save_other, model_type="data2vec-audio", num_conv_pos_embeddings=2),
    "wav2vec2-bert": partial(tiny.save_other, model_type="wav2vec2-bert"),
    "conformer": partial(tiny.save_other, model_type="wav2vec2-conformer"),
    "emotion-classifier": partial(
        tiny.save_other, model_type="wav2vec2-conformer", head=transformers.AutoModelForAudioClassification
    ),
    "language-adapters": partial(tiny.save_wav2vec2, adapter_attn_dim=4, **tiny.LARGE_LAYOUT),
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_model_without_a_fast_path_equals_transformers(name, device, waves, tmp_path):
    checkpoint = locate(str(OTHERS[name](tmp_path)))
    encoder, references = FrameEncoder(checkpoint, device, "fp32"), stock_layers(checkpoint, waves)
    assert encoder.shape == (tiny.DEPTH, tiny.WIDTH)
    for clip, layers in zip(encoder.encode(waves, ALL_LAYERS), references, strict=True):
        assert_features_equal(clip, layers)
    by_default = FrameEncoder(checkpoint, device, "auto").encode(waves, ALL_LAYERS)
    assert worst_mean_cosine(by_default, references) > 0.99


@pytest.mark.parametrize(
    ("save", "frames"),
    [
        (partial(tiny.save_wav2vec2, add_adapter=True, output_hidden_size=8), 49),
        (
            partial(
                tiny.save_other,
                model_type="sew",
                conv_kernel=[10, 3, 3, 3, 3, 2, 2],
                conv_stride=[5] + [2] * 6,
            ),
            24,
        ),
    ],
)
def test_what_resamples_the_last_layer_is_left_out(save, frames, waves, tmp_path):
    (clip,) = FrameEncoder(locate(str(save(tmp_path))), CPU, "fp32").encode(waves[:1], ALL_LAYERS)
    assert by_layer(clip, len(ALL_LAYERS)).shape == (len(ALL_LAYERS), frames, tiny.WIDTH)


@pytest.mark.parametrize(("family", "frames"), [("speech_to_text", 25), ("speecht5", 49)])
def test_of_a_model_with_a_decoder_the_encoder_runs(family, frames, waves, tmp_path):
    sizes = {"hidden_size": 16, "encoder_layers": 3, "decoder_layers": 1, "encoder_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, decoder_attention_heads=2, **sizes)
    transformers.AutoModelForSpeechSeq2Seq.from_config(config).save_pretrained(tmp_path)
    transformers.FEATURE_EXTRACTOR_MAPPING[type(config)]().save_pretrained(tmp_path)
    encoder = FrameEncoder(locate(str(tmp_path)), CPU, "fp32")
    assert encoder.shape == (3, 16) and encoder.encode(waves[:1], [3])[0].frames.shape == (frames, 16)
