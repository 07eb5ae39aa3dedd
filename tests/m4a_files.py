"""Writes M4A, which soundfile cannot."""

import av
import numpy as np


def write_m4a(path, wave, rate, codec="aac", **options):
    """`wave` is frames × channels."""
    layout = "mono" if wave.shape[1] == 1 else "stereo"
    with av.open(str(path), "w", format="mp4", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(wave.T, np.float32), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode()])
