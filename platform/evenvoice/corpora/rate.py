"""The sample rate of every decoded clip. It stands alone so that the encoders import no audio library."""

SAMPLE_RATE = 16_000
