"""An emotion model as one ONNX file, from the waveform to the ratings, and predicting with such a file."""
