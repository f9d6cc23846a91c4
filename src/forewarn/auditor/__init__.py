"""The auditor: the threshold, verdicts, live watching and calibration."""

from forewarn.auditor.auditor import Auditor, Watch
from forewarn.auditor.calibration import CalibrationWarning
from forewarn.auditor.remote import RemoteAuditor
from forewarn.auditor.verdicts import Audit, Verdict
from forewarn.auditor.votes import solution_risk, vote

__all__ = [
    "Audit",
    "Auditor",
    "CalibrationWarning",
    "RemoteAuditor",
    "Verdict",
    "Watch",
    "solution_risk",
    "vote",
]
