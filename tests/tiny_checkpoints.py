"""Small models with random weights, saved in the layouts of the published ones. Each returns its folder."""

from pathlib import Path

import torch
import transformers

DEPTH, WIDTH, SPEAKER_DIMENSION = 2, 32, 24

WAVEFORM_MODEL = {
    "hidden_size": WIDTH,
    "num_hidden_layers": DEPTH,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "conv_dim": [16] * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}
LARGE_LAYOUT = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}

HYPERPARAMS = """\
n_mels: {n_mels}
pretrained_path: {folder}

compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: !ref <n_mels>
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: False
embedding_model: !new:speechbrain.lobes.models.{network}
{arguments}
classifier: !new:speechbrain.lobes.models.ECAPA_TDNN.Classifier
    input_size: {dimension}
    out_neurons: 4

modules:
    compute_features: !ref <compute_features>
    mean_var_norm: !ref <mean_var_norm>
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables:
        embedding_model: !ref <embedding_model>
    paths:
        embedding_model: !ref <pretrained_path>/embedding_model.ckpt
"""


def save_hubert(folder, **config):
    """With pytorch_model.bin only, as HuBERT-base is published."""
    model = _randomised(transformers.HubertModel, transformers.HubertConfig(**WAVEFORM_MODEL | config))
    model.config.save_pretrained(folder)
    older_names = {
        key.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): value
        for key, value in model.state_dict().items()
    }
    torch.save(older_names, Path(folder, "pytorch_model.bin"))
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return Path(folder)


def save_wav2vec2(folder, **config):
    model = _randomised(transformers.Wav2Vec2ForCTC, transformers.Wav2Vec2Config(**WAVEFORM_MODEL | config))
    return _save(folder, model, transformers.Wav2Vec2FeatureExtractor())


def save_wavlm(folder, **config):
    model = _randomised(transformers.WavLMModel, transformers.WavLMConfig(**WAVEFORM_MODEL | config))
    return _save(folder, model, transformers.Wav2Vec2FeatureExtractor(do_normalize=False))


def save_whisper(folder):
    config = transformers.WhisperConfig(
        d_model=WIDTH,
        encoder_layers=DEPTH,
        encoder_attention_heads=2,
        encoder_ffn_dim=48,
        decoder_layers=1,
        decoder_attention_heads=2,
        decoder_ffn_dim=8,
        vocab_size=8,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
    )
    model = _randomised(transformers.WhisperForConditionalGeneration, config)
    return _save(folder, model, transformers.WhisperFeatureExtractor())


def save_other(folder, model_type, head=transformers.AutoModel, **config):
    """A model without a fast path, with the preprocessor that it is published with."""
    sizes, preprocessor = WAVEFORM_MODEL, transformers.Wav2Vec2FeatureExtractor()
    if model_type == "wav2vec2-bert":
        sizes = {key: size for key, size in WAVEFORM_MODEL.items() if "conv" not in key}
        preprocessor = transformers.SeamlessM4TFeatureExtractor(stride=2, return_attention_mask=True)
    settings = transformers.AutoConfig.for_model(model_type, **sizes | config)
    return _save(folder, _randomised(head.from_config, settings), preprocessor)


def save_onnx(path, axes=("batch_size", "frame_num"), bands=80, **notes):
    """Projects the filterbanks' mean square. The default axes are named as by 3D-Speaker's exporter."""
    import onnx

    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 14]>
        speaker (float[{axes[0]}, {axes[1]}, {bands}] feats)
             => (float[{axes[0]}, {SPEAKER_DIMENSION}] embs) {{
            squares = Mul(feats, feats)
            pooled = ReduceMean<axes = [1], keepdims = 0>(squares)
            embs = MatMul(pooled, projection)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(onnx_projection(bands).numpy(), "projection"))
    onnx.helper.set_model_props(model, notes)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return Path(path)


def onnx_projection(bands):
    return torch.randn(bands, SPEAKER_DIMENSION, generator=torch.Generator().manual_seed(0))


def save_transformers_xvector(folder, family="wavlm", **config):
    head = {"tdnn_dim": [16] * 5, "xvector_output_dim": SPEAKER_DIMENSION, "use_weighted_layer_sum": True}
    settings = transformers.AutoConfig.for_model(family, **WAVEFORM_MODEL | head | config)
    model = _randomised(transformers.AutoModelForAudioXVector.from_config, settings)
    return _save(folder, model, transformers.Wav2Vec2FeatureExtractor(do_normalize=False))


def save_ecapa(folder, **arguments):
    defaults = {
        "input_size": "!ref <n_mels>",
        "channels": [32, 32, 32, 32, 96],
        "kernel_sizes": [5, 3, 3, 3, 1],
        "dilations": [1, 2, 3, 4, 1],
        "attention_channels": 16,
        "lin_neurons": SPEAKER_DIMENSION,
    }
    return _save_speechbrain(folder, "ECAPA_TDNN.ECAPA_TDNN", 80, defaults | arguments)


def save_xvector(folder):
    arguments = {
        "in_channels": "!ref <n_mels>",
        "activation": "!name:torch.nn.LeakyReLU",
        "tdnn_blocks": 5,
        "tdnn_channels": [16, 16, 16, 16, 48],
        "tdnn_kernel_sizes": [5, 3, 3, 1, 1],
        "tdnn_dilations": [1, 2, 3, 1, 1],
        "lin_neurons": SPEAKER_DIMENSION,
    }
    return _save_speechbrain(folder, "Xvector.Xvector", 24, arguments)


def _save(folder, model, preprocessor):
    model.save_pretrained(folder)
    preprocessor.save_pretrained(folder)
    return Path(folder)


def _save_speechbrain(folder, network, n_mels, arguments):
    from hyperpyyaml import load_hyperpyyaml  # Comes with SpeechBrain, which the other models do without.

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    text = HYPERPARAMS.format(
        n_mels=n_mels,
        folder=folder.resolve(),
        network=network,
        arguments="\n".join(f"    {key}: {value}" for key, value in arguments.items()),
        dimension=arguments["lin_neurons"],
    )
    (folder / "hyperparams.yaml").write_text(text)
    model = _randomised(lambda: load_hyperpyyaml(text)["embedding_model"])
    torch.save(model.state_dict(), folder / "embedding_model.ckpt")
    return folder


def _randomised(build, *arguments):
    """Fresh norms and biases are ones and zeros, and fresh attention is flat: both would hide mistakes."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = build(*arguments)
        for name, weight in model.state_dict().items():
            if weight.is_floating_point() and weight.ndim == 1:
                weight += 0.1 * torch.randn_like(weight)
            elif weight.ndim > 1 and "embed_positions" not in name:
                weight.normal_(std=weight[0].numel() ** -0.5)
    return model
