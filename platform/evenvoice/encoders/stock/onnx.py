"""Speaker encoders in ONNX that take Kaldi's filterbanks, as WeSpeaker and 3D-Speaker export them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import kaldi_native_fbank
import numpy as np
import onnxruntime

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.errors import UserError

_WESPEAKER_AXES = ["B", "T"]
"""WeSpeaker's exporter writes no metadata, but it gives the axes of the input these names."""
_FRAMEWORKS = ("wespeaker", "3d-speaker")
_SHORTEST = SAMPLE_RATE // 4
"""These networks keep as little as an eighth of the frames, and a deviation needs two."""
_ERRORS_ONLY = 3


class OnnxSpeakers:
    """Runs on the CPU in the file's own precision.

    Each thread takes whole clips. The layers are too small for threads to share them well.
    """

    def __init__(self, checkpoint: Checkpoint, threads: int) -> None:
        options, content = onnxruntime.SessionOptions(), checkpoint.onnx_file().read_bytes()
        options.intra_op_num_threads, options.log_severity_level = 1, _ERRORS_ONLY
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no other base.
            raise UserError(
                f"Cannot load {checkpoint.name}: {error}\nGive an ONNX file with the weights inside it."
            ) from error
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type == "tensor(float)" else []
        if [type(size) is int for size in shape[1:]] != [False, True] or len(outputs[-1].shape) != 2:
            raise UserError(
                f"{checkpoint.name} maps {_described(inputs)} to {_described(outputs)}. A speaker encoder "
                "must map float32 filterbanks [clips, any number of frames, bands] to [clips, dimension]."
            )
        notes = self._session.get_modelmeta().custom_metadata_map
        framework = notes.get("framework", "wespeaker" if shape[:2] == _WESPEAKER_AXES else "3d-speaker")
        if framework not in _FRAMEWORKS:
            raise UserError(f"{checkpoint.name} is from {framework}. Name one of WeSpeaker or 3D-Speaker.")
        if (rate := notes.get("sample_rate", str(SAMPLE_RATE))) != str(SAMPLE_RATE):
            raise UserError(f"{checkpoint.name} takes {rate} Hz audio. Name a model for {SAMPLE_RATE} Hz.")
        self._threads, self._input, self._output = threads, inputs[0].name, outputs[-1].name
        self._filterbank = kaldi_native_fbank.FbankOptions()
        self._filterbank.mel_opts.num_bins, self._filterbank.frame_opts.dither = shape[2], 0
        self._filterbank.frame_opts.window_type = "hamming" if framework == "wespeaker" else "povey"
        self._full_scale = 1 << 15 if framework == "wespeaker" else 1

    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        with ThreadPoolExecutor(self._threads) as threads:
            return np.stack(list(threads.map(self._embed_one, waves)))

    def _embed_one(self, wave: np.ndarray) -> np.ndarray:
        bank = kaldi_native_fbank.OnlineFbank(self._filterbank)
        bank.accept_waveform(
            SAMPLE_RATE, (np.resize(wave, max(len(wave), _SHORTEST)) * self._full_scale).tolist()
        )
        bank.input_finished()
        frames = np.array([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])
        return self._session.run([self._output], {self._input: (frames - frames.mean(0))[None]})[0][0]


def _described(tensors: Sequence[onnxruntime.NodeArg]) -> str:
    return " and ".join(f"{tensor.name} {tensor.shape}" for tensor in tensors)
