"""Where a recording has speech, by Silero's voice activity detector. Times are in seconds, in the file."""

import math
from functools import cache
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evenvoice.corpora.audio import SAMPLE_RATE, BadClip, read_clip
from evenvoice.corpora.sound import SILENT

if TYPE_CHECKING:
    import onnxruntime

_FRAME, _CONTEXT, _STATE = 512, 64, (1, 1, 128)
FRAME_SECONDS = _FRAME / SAMPLE_RATE
_LIKELY = 0.5
# In frames: the shortest pause and speech, of 0.2 s, and the limits of a piece, of 0.6 s and 2.4 s.
_SHORTEST, _SHORTEST_PIECE, _LONGEST_PIECE = 6, 18, 75
_FRAMES_A_READ = 1000
_LOUD_LEVEL, _MOST_GAIN, _LEVEL_FRAMES = 0.1, 100, 15
_ECHO_POWER_RATIO = 10


class Activity(NamedTuple):
    """A recording's frames of 32 ms."""

    start: float
    speech: np.ndarray
    """The probability of speech."""
    power: np.ndarray

    def stretches(self) -> np.ndarray:
        """The start and the end of each stretch of speech between two pauses."""
        return self._times(self._runs())

    def pieces(self) -> np.ndarray:
        """The stretches, cut where another person is most likely to take over: at breaks and when long."""
        speech = self.speech.clip(1e-4, 1 - 1e-4)
        strength = speech / (1 - speech) * _around(self.power, 1).mean(axis=1)
        waiting, pieces = self._runs().tolist(), []
        while waiting:
            first, last = waiting.pop()
            inner = slice(first + _SHORTEST_PIECE, max(last - _SHORTEST_PIECE, 0))
            if speech[inner].size and (last - first > _LONGEST_PIECE or speech[inner].min() < _LIKELY):
                cut = inner.start + strength[inner].argmin()
                waiting += [[first, cut], [cut, last]]
            else:
                pieces.append([first, last])
        return self._times(np.reshape(sorted(pieces), (-1, 2)))

    def _runs(self) -> np.ndarray:
        edges = np.flatnonzero(np.diff(self.speech > _LIKELY, prepend=False, append=False))
        is_brief = np.diff(edges)[1::2] < _SHORTEST
        runs = np.delete(edges, 1 + np.flatnonzero(is_brief.repeat(2))).reshape(-1, 2)
        return runs[runs[:, 1] - runs[:, 0] >= _SHORTEST]

    def _times(self, frames: np.ndarray) -> np.ndarray:
        return (self.start + frames * FRAME_SECONDS).round(3)


def activity(path: Path, start: float, seconds: float, channel: int | None) -> Activity:
    """A damaged stretch counts as speech, so that it is refused with its reason and is not lost unnoticed."""
    frames = max(int(seconds / FRAME_SECONDS), 1)
    speech, power = np.zeros((2, frames), np.float32)
    hidden = cell = np.zeros(_STATE, np.float32)
    for first, last in pairwise(np.linspace(0, frames, math.ceil(frames / _FRAMES_A_READ) + 1).astype(int)):
        try:
            wave = read_clip(path, start + first * FRAME_SECONDS, start + last * FRAME_SECONDS, channel)
        except (BadClip, OSError) as problem:
            speech[first:last] = str(problem) != SILENT
            continue
        framed = np.resize(wave, (last - first, _FRAME))
        power[first:last] = framed.var(axis=1)
        levelled = np.pad((framed * _gains(power[first:last])[:, None]).ravel(), (_CONTEXT, 0))
        inputs = {"input": sliding_window_view(levelled, _CONTEXT + _FRAME)[::_FRAME], "h": hidden, "c": cell}
        found, hidden, cell = _detector().run(["speech_probs", "hn", "cn"], inputs)
        speech[first:last] = found.ravel()
    return Activity(start, speech, power)


def without_echoes(channels: list[Activity]) -> list[Activity]:
    """Each channel without the speech that is far louder on another, which its microphone only overhears.

    Raises BadClip if the channels share most of their speech even so.
    """
    powers = np.array([_around(one.power, _SHORTEST // 2).mean(axis=1) for one in channels])
    is_speech = np.array([one.speech > _LIKELY for one in channels])
    is_own = _ECHO_POWER_RATIO * powers >= (powers * is_speech).max(axis=0)
    talkers = (is_speech & is_own).sum(axis=0)
    if 2 * (talkers > 1).sum() > (talkers > 0).sum():
        raise BadClip("its channels share most of their speech, so use --diarize in place of --by-channel")
    return [one._replace(speech=one.speech * own) for one, own in zip(channels, is_own, strict=True)]


def _gains(power: np.ndarray) -> np.ndarray:
    """These even out the level over about a second. The detector misses a quiet voice beside a loud one."""
    loud = _around(_around(power, _LEVEL_FRAMES).max(axis=1), _LEVEL_FRAMES // 2).mean(axis=1)
    return _LOUD_LEVEL / np.sqrt(loud).clip(_LOUD_LEVEL / _MOST_GAIN)


def _around(values: np.ndarray, reach: int) -> np.ndarray:
    return sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1)


@cache
def _detector() -> "onnxruntime.InferenceSession":
    """Importing Silero's package would import torch and leave it one thread, so only its model is used."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    return onnxruntime.InferenceSession(str(model), options, ["CPUExecutionProvider"])
