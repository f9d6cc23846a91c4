"""Warnings for runs that are unlike those that a threshold was calibrated on."""

import warnings
from collections.abc import Iterable


class CalibrationWarning(UserWarning):
    """The false-alarm bound does not cover this traffic."""


class CoverageWarner:
    """Gives a CalibrationWarning the first time that it sees each cause."""

    def __init__(self, promise: str = "false-alarm bound") -> None:
        self._promise, self._warned = promise, set[str]()

    def __call__(self, causes: Iterable[str]) -> None:
        for cause in set(causes) - self._warned:
            self._warned.add(cause)
            message = f"The {self._promise} does not cover {cause}. Run `forewarn calibrate` on such data."
            warnings.warn(message, CalibrationWarning, stacklevel=3)
