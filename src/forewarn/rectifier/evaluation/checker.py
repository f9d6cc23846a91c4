"""How often a checker judges drafts rightly, on runs whose decisive steps are known."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from forewarn.base.errors import InputError
from forewarn.evaluation.intervals import percent, wilson_interval
from forewarn.live.attempts import Attempt, reasons_for
from forewarn.models.chat import ChatModel
from forewarn.rectifier import Gate
from forewarn.rectifier.fitness import contradictions
from forewarn.runs import Run
from forewarn.runs.summary import agents_steps

_NO_BETTER = (
    "This checker is not shown to flag wrong drafts more often than sound ones, so do not gate with it."
)
_FEWEST_DRAFTS = 20


class KnownDraft(NamedTuple):
    run: Run
    step: int
    is_wrong: bool


def known_drafts(runs: Sequence[Run], count: int, seed: int = 0) -> list[KnownDraft]:
    """Decisive errors, each with a safe run's step at the nearest place, so that the place tells nothing."""
    draw = random.Random(seed)
    shuffled = [run for run in draw.sample(list(runs), len(runs)) if agents_steps(run)]
    failed = [run for run in shuffled if run.fault_step is not None]
    safe = [run for run in shuffled if run.succeeded]
    if not (failed and safe):
        raise InputError(
            "a checker is tested on failed runs with a step label and on safe runs, and there are "
            f"{len(failed)} and {len(safe)}; see docs/reference/labelling.md"
        )
    drafts = []
    # A success may have erred and recovered, which takes more steps.
    usual = sorted(len(run.steps) for run in safe)[len(safe) // 2]
    for wrong, sound in zip(
        failed[: count // 2], sorted(safe, key=lambda run: len(run.steps) > usual), strict=False
    ):
        place = wrong.fault_step or 0
        twin = min(agents_steps(sound), key=lambda step: abs(step - place))
        drafts += [KnownDraft(wrong, place, True), KnownDraft(sound, twin, False)]
    return drafts


def checker_bench(gate: Gate, drafts: Sequence[KnownDraft], checker: ChatModel) -> dict[str, Any]:
    def review(draft: KnownDraft) -> Attempt:
        return gate.review(draft.run.task, draft.run.steps[: draft.step], draft.run.steps[draft.step])

    pairs = list(zip(drafts, checker.each(review, drafts, "drafts"), strict=True))
    causes = Counter(
        reasons_for(attempt)[0]
        for _, attempt in pairs
        if attempt.status == "unjudged" and not contradictions(attempt)
    )
    if causes.total() == len(pairs):
        cause = causes.most_common(1)[0][0]
        raise InputError(f"no draft could be checked ({cause}); fix that and repeat the command")
    right = sum(attempt.status == ("flagged" if draft.is_wrong else "clear") for draft, attempt in pairs)
    interval = wilson_interval(right, len(pairs))
    flagged = [draft.is_wrong for draft, attempt in pairs if attempt.status == "flagged"]
    return {
        "drafts": len(pairs),
        "right": right,
        "accuracy": percent(right, len(pairs)),
        "accuracy_interval": interval,
        "wrong_flagged": percent(sum(flagged), len(pairs) // 2),
        "sound_flagged": percent(flagged.count(False), len(pairs) // 2),
        "unjudged": sum(attempt.status == "unjudged" for _, attempt in pairs),
        "contradictions": sum(len(contradictions(attempt)) for _, attempt in pairs),
        "notes": _notes(len(pairs), causes, interval[0] > 50),
        "checks": [
            {"run": draft.run.id, "step": draft.step, "is_wrong": draft.is_wrong}
            | attempt.model_dump(include={"keywords", "checks"})
            for draft, attempt in pairs
        ],
    }


def _notes(drafts: int, failures: Counter[str], beats_chance: bool) -> list[str]:
    """A failed call or a small sample says nothing of the checker's judgement."""
    notes = [
        f"{failures.total()} drafts could not be checked ({cause}), and count as misjudged; "
        "fix that and repeat the command."
        for cause, _ in failures.most_common(1)
    ]
    if drafts < _FEWEST_DRAFTS and not beats_chance:
        notes.append(f"{drafts} drafts are too few to tell; give more labelled runs, or a higher --limit.")
    return notes or [_NO_BETTER] * (not beats_chance)
