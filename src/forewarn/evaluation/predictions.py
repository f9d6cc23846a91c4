"""The prediction format, and auditing many runs so that an interrupted job loses nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from forewarn.auditor import Auditor
from forewarn.auditor.auditor import Auditable, as_auditor
from forewarn.auditor.folder import DEFAULT_THRESHOLD
from forewarn.auditor.verdicts import Status
from forewarn.base.background import as_finished
from forewarn.base.cores import on_all_cores
from forewarn.base.errors import InputError
from forewarn.base.files.journals import append_line, remove_journal
from forewarn.base.files.storage import (
    as_line,
    data_hash,
    exclusive,
    read_models,
    stream_models,
    write_models,
)
from forewarn.base.progress import Progress, log
from forewarn.runs import SAFE, Run
from forewarn.runs.briefing import Briefing
from forewarn.runs.schema import StepNumber, Versioned, text_key
from forewarn.scorers.base import Basis
from forewarn.scorers.guarded import SCORER_FAILED
from forewarn.scorers.language.scorer import MODEL_FAILED

_RUNS_AT_ONCE = 8


class Prediction(Versioned):
    conv_id: str
    domain: str
    gt_step: StepNumber | None = Field(ge=SAFE)
    pred_step: StepNumber | None = Field(ge=SAFE)
    detection_step: StepNumber | None = Field(ge=0)
    status: Status
    left_out: bool
    gt_agent: str | None = None
    pred_agent: str | None = None
    reason: str | None = None
    basis: Basis | None = None
    origin: str | None = None
    fault: str | None = None
    group: str | None = None
    outcome: str | None = None
    step_count: int | None = Field(None, ge=0)
    risks: list[float | None] = Field(default_factory=list)
    fingerprint: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_ledger(cls, row: Any) -> Any:
        """The paper's predictions have no `status` or `left_out` column, so those get defaults."""
        if not isinstance(row, dict):
            return row
        named = row.get("pred_step")
        status = "unjudged" if named is None else "continue" if float(named) == SAFE else "alarm"
        return {"status": status, "left_out": False} | row

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.alarm != (self.pred_step not in (None, SAFE)):
            raise ValueError(f"status is {self.status} but pred_step is {self.pred_step}")
        return self

    @property
    def alarm(self) -> bool:
        return self.status == "alarm"

    @property
    def failed(self) -> bool:
        return self.outcome == "failure" or self.gt_step not in (None, SAFE)

    @property
    def succeeded(self) -> bool:
        return not self.failed and (self.outcome == "success" or self.gt_step == SAFE)


def prediction_for(run: Run, step: int | None, detected_at: int | None, **details: Any) -> Prediction:
    """`step` is the step that an alarm names, or None for no alarm."""
    label = run.label if run.fault_step is not None else None
    truth = (
        {"gt_agent": label.agent or run.steps[label.step].agent, "origin": label.origin, "fault": label.fault}
        if label
        else {}
    )
    return Prediction.model_validate(
        {
            "conv_id": run.id,
            "domain": run.domain,
            "gt_step": run.true_step,
            "pred_step": SAFE if step is None else step,
            "detection_step": detected_at,
            "pred_agent": None if step is None else run.steps[step].agent,
            "outcome": run.outcome,
            "step_count": len(run.steps),
            "group": run.group or text_key(run.task_key),
        }
        | truth
        | details
    )


def first_crossing(run: Run, by_step: Sequence[float | None], threshold: float, **details: Any) -> Prediction:
    step = next((step for step, risk in enumerate(by_step) if risk is not None and risk > threshold), None)
    return prediction_for(run, step, step, **details)


def stream_predictions(path: Path) -> Iterator[Prediction]:
    seen = set()
    for prediction in stream_models(path, Prediction):
        if prediction.conv_id in seen:
            raise InputError(
                f"{path}: {prediction.conv_id!r} appears twice; keep one prediction for each run"
            )
        seen.add(prediction.conv_id)
        yield prediction
    if not seen:
        raise InputError(f"{path} holds no prediction; make some with `forewarn audit`")


def read_predictions(path: Path) -> list[Prediction]:
    return list(stream_predictions(path))


def read_for_scoring(path: Path) -> list[Prediction]:
    """Without the reasons and the risks, which are most of a file and count in no score."""
    return [
        row.model_copy(update={"reason": None, "fingerprint": None, "risks": [None] * row.risks.count(None)})
        for row in stream_predictions(path)
    ]


def audit_runs(
    auditor: Auditable, runs: Sequence[Run], output: Path, reasons: bool = False
) -> list[Prediction]:
    """Audit into `output`. Risks are reused only for the same run and scorer."""
    auditor = as_auditor(auditor)
    if output.is_dir():
        raise InputError(f"{output} is a folder; give a file name")
    if output.is_file():
        try:
            read_models(output, Prediction)
        except InputError:
            raise InputError(
                f"{output} exists and does not hold predictions; choose another output"
            ) from None
    journal = output.with_name(output.name + ".partial")
    with exclusive(output):
        # A server may compute in another precision, so its risks do not stand in for this process's.
        server = auditor.scorer.server
        # An interrupted job's risks are reused in any case.
        done = (_earlier(output) if auditor.scorer.reuses_risks else {}) | _earlier(journal)
        where = f"-{text_key(server)}" if server else ""
        decision = auditor.version + "-reasons" * reasons
        keys = [f"{auditor.risk_version}-{data_hash([run])}{where}/{decision}" for run in runs]
        pending = [(key, run) for key, run in zip(keys, runs, strict=True) if key not in done]
        scored = {key.partition("/")[0]: prediction for key, prediction in done.items()}
        if reused := sum(key.partition("/")[0] in scored for key in keys):
            log.info(f"{output.stem}: reusing {reused} finished runs")

        def audited(job: tuple[str, Run]) -> Prediction:
            key, run = job
            earlier = scored.get(key.partition("/")[0])
            again = earlier and _decided_again(auditor, run, earlier, reasons, key)
            return again or predict(auditor, run, reasons, key)

        progress = Progress(output.stem, len(pending))
        finished = as_finished(audited, pending, _RUNS_AT_ONCE if server else 1)
        if auditor.scorer.may_fork:
            finished = on_all_cores(lambda index: audited(pending[index]), range(len(pending)))
        for count, (index, prediction) in enumerate(finished, 1):
            done[pending[index][0]] = prediction
            append_line(journal, as_line(prediction))
            progress.update(count)
        predictions = [done[key] for key in keys]
        if predictions and all(map(_never_answered, predictions)):
            raise InputError(
                f"no step could be judged ({predictions[0].reason}); fix that and repeat the command"
            )
        write_models(output, predictions)
        remove_journal(journal)
    for cause, count in Counter(row.reason for row in predictions if row.status == "unjudged").items():
        log.warning(f"warning: {count} runs are unjudged: {cause}")
    return predictions


def _decided_again(
    auditor: Auditor, run: Run, earlier: Prediction, reasons: bool, key: str
) -> Prediction | None:
    """A prediction from the risks of an earlier audit, or None if the run must be scored again."""
    settings, scorer, risks = auditor.settings, auditor.scorer, earlier.risks
    decision = str(earlier.fingerprint).partition("/")[2]
    # A subclass with its own `audit` may not decide by the threshold.
    if None in risks or getattr(auditor.audit, "__func__", None) is not Auditor.audit:
        return None
    if decision.removesuffix("-reasons") == auditor.version:
        at = earlier.detection_step
    elif scorer.graded and (settings.calibration or settings.threshold != DEFAULT_THRESHOLD):
        threshold = settings.threshold_of(Briefing.of(run))
        at = next((step for step, risk in enumerate(risks) if (risk or 0) > threshold), None)
    else:
        return None
    if at is None and len(risks) < len(run.steps):
        return None
    risks = risks[: at + 1] if at is not None and scorer.stops_at_alarm else risks
    kept = {"risks": risks, "left_out": earlier.left_out, "fingerprint": key, "step_count": len(run.steps)}
    if at is None:
        return prediction_for(run, None, None, status="continue", **kept)
    if at == earlier.detection_step and reasons == decision.endswith("-reasons"):
        return earlier.model_copy(update=kept)
    if not (alarm := auditor.explain(run, at, reasons=reasons)):
        return None
    return prediction_for(run, alarm.step, at, reason=alarm.reason, basis=alarm.basis, status="alarm", **kept)


def _never_answered(prediction: Prediction) -> bool:
    failed = prediction.status == "unjudged" and (prediction.reason or "").startswith(
        (MODEL_FAILED, SCORER_FAILED)
    )
    return failed and all(risk is None for risk in prediction.risks)


def predict(auditor: Auditor, run: Run, reasons: bool = False, fingerprint: str | None = None) -> Prediction:
    audit = auditor.audit(run, reasons=reasons)
    alarm = audit.alarm
    return prediction_for(
        run,
        alarm.step if alarm else None,
        alarm.judged_step if alarm else None,
        reason=alarm.reason if alarm else audit.failure,
        basis=alarm.basis if alarm else None,
        status=audit.status,
        left_out=audit.left_out,
        risks=audit.risks,
        fingerprint=fingerprint,
    )


def _earlier(path: Path) -> dict[str, Prediction]:
    found = {}
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, TypeError):
            prediction = Prediction.model_validate_json(line)
            if prediction.fingerprint and prediction.status != "unjudged":
                found[prediction.fingerprint] = prediction
    return found
