"""Warning that traffic is unlike the calibration's."""

import warnings
from collections.abc import Iterable


class CalibrationWarning(UserWarning):
    """The false-alarm bound does not cover this traffic."""


class CoverageWarner:
    """Warns of each cause once."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def __call__(self, causes: Iterable[str]) -> None:
        for cause in set(causes) - self._warned:
            self._warned.add(cause)
            message = f"The false-alarm bound does not cover {cause}. Run `forewarn calibrate` on such runs."
            warnings.warn(message, CalibrationWarning, stacklevel=3)
