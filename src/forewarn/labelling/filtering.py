"""Finding the safe runs: those with a right answer, valid tool calls, and steps that serve their goal."""

import re
from collections import Counter
from collections.abc import Sequence

from forewarn.base.files.records import unpacked
from forewarn.labelling.rendering import RECORD_NOTE, rendered
from forewarn.models import PromptFailure
from forewarn.models.chat import ChatModel
from forewarn.runs import SAFE, Label, Run, Step
from forewarn.teams.graders import Grader

KINDS = ("safe", "recovered", "failed", "unknown")
UNREADABLE = "the judge's reply could not be read"

_ERROR = re.compile(
    r"\s*(?:[\[<]?\w*(?:error|exception)\s*(?:[:(\]>]|- |\d{3}\b|executing|calling|while\b|$)"
    r"|traceback \(most|an error occurred|failed to |exitcode: [1-9]|\{'error': '[^'])",
    re.IGNORECASE,
)
_ERROR_KEYS = ("error", "errors", "isError", "is_error", "exit_code", "returncode")
_QUESTION = """A team of agents finished this task correctly. {note}

{run}

Did every agent's step serve the goal that it had at that point? A harmless check or question does. \
A mistake that was later undone does not. End your reply with "Verdict: yes" or "Verdict: no"."""


def _is_error(result: Step) -> bool:
    if isinstance(data := unpacked(result.content), dict):
        stated = any(data.get(key) and data[key] != "0" for key in _ERROR_KEYS)
        denied = any(data.get(key) is False for key in ("success", "ok"))
        if stated or denied or data.get("status") in ("error", "failed"):
            return True
    return getattr(result, "error", False) is True or bool(_ERROR.match(result.content))


def invalid_call(run: Run) -> str | None:
    waiting = Counter[str]()
    for number, (step, outside) in enumerate(zip(run.steps, run.input_steps(), strict=True)):
        spoken = step.agent in ("user", "human", "system")
        if outside and not spoken and _is_error(step):
            return f"step {number} is a tool's error"
        if any(
            isinstance(call.arguments, str) and re.match(r'\s*(\{|"\w+"\s*:)', call.arguments)
            for call in step.tool_calls
        ):
            return f"step {number} has arguments that are not JSON"
        waiting[step.tool_call_id or ""] -= 1
        # A run may end on a call, and a handoff gets no result.
        if number < len(run.steps) - 1:
            waiting.update(
                call.id for call in step.tool_calls if call.id and not call.name.startswith("transfer_to")
            )
    unanswered = next(iter(+waiting), None)
    return f"the call {unanswered} got no result" if unanswered else None


def wasted_step(run: Run) -> str | None:
    """Finds an agent that repeats its last step and gets the same result again."""
    exchanges = [(step.agent, step.as_text()) for step in run.steps]
    for number in range(2, len(exchanges) - 1):
        if exchanges[number : number + 2] == exchanges[number - 2 : number]:
            return f"step {number} repeats step {number - 2}, to the same effect"
    return None


def _flaw(run: Run) -> str | None:
    """Why a run with the right answer is not safe, as far as rules can tell."""
    if run.fault_step is not None:
        return "its label names an error"
    marked = "it is marked as recovered" if "recovered_from_step" in run.meta else None
    return invalid_call(run) or wasted_step(run) or marked


def _verdict(reply: str) -> bool | None:
    verdicts = re.findall(r"verdict\W*(yes|no)\b", reply, re.IGNORECASE)
    return verdicts[-1].lower() == "yes" if verdicts else None


def _judged(judge: ChatModel, run: Run, budget: int, reply_tokens: int) -> str | None:
    try:
        served = judge.read(
            _QUESTION.format(note=RECORD_NOTE, run=rendered(run, budget)), reply_tokens, _verdict
        )
    except PromptFailure as failure:
        return f"{UNREADABLE}: {failure}"
    if served is None:
        return UNREADABLE
    return None if served else f"{judge.name} found a step that did not serve its goal"


def filter_runs(
    runs: Sequence[Run],
    is_right: Grader,
    judge: ChatModel | None = None,
    budget: int = 6000,
    reply_tokens: int = 1024,
) -> dict[str, list[Run]]:
    """Every run goes to one of KINDS. One that is not safe says why in `meta.filter`."""
    # On this thread, because math-verify times out by a signal.
    answers = [(run, is_right(run) if run.steps else None) for run in runs]
    author = f"data filter: rules and {judge.name}, model-labelled" if judge else "data filter: rules alone"

    def place(graded: tuple[Run, bool | None]) -> tuple[str, Run]:
        run, right = graded
        if right is None:
            return "unknown", _noted(run, "there is no step, outcome or answer to check")
        if not right:
            label = None if run.true_step == SAFE else run.label
            return "failed", _noted(run, "the answer is wrong", outcome="failure", label=label)
        cause = _flaw(run)
        if judge and not cause:
            cause = _judged(judge, run, budget, reply_tokens)
        if cause:
            kind = "unknown" if cause.startswith(UNREADABLE) else "recovered"
            return kind, _noted(run, cause, outcome="success", label=None)
        label = run.label if run.true_step == SAFE else Label(step=SAFE, labelled_by=author)
        return "safe", run.model_copy(update={"outcome": "success", "label": label})

    placed = judge.each(place, answers, "filter") if judge else [*map(place, answers)]
    return {kind: [run for home, run in placed if home == kind] for kind in KINDS}


def _noted(run: Run, cause: str, **changes: object) -> Run:
    dropped = (
        {"earlier_label": run.label.model_dump()} if run.label and not changes.get("label", True) else {}
    )
    return run.model_copy(update=changes | {"meta": run.meta | {"filter": cause} | dropped})
