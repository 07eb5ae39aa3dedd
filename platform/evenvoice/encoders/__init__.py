"""Pretrained frame and speaker encoders."""
