"""Calibration of any model's predictions, by speaker. It needs neither torch nor Ray."""

from evenvoice.calibration.calibrator import Calibrator
from evenvoice.calibration.job import Calibrated, calibrate

__all__ = ["Calibrated", "Calibrator", "calibrate"]
