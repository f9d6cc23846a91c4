"""Labels for natural failures: one model proposes steps, and independent voters vote on each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from forewarn.labelling.rendering import estimated_tokens, failure_record
from forewarn.models import PromptFailure
from forewarn.models.chat import ChatModel
from forewarn.runs import Label, Run

QUESTIONS = {
    "real": "Is that step really wrong, given only what came before it?",
    "substantial": "Does the error change what the team does next?",
    "decisive": "Would correcting it have let the team succeed?",
    "earliest": "Is it the earliest such error?",
}
_PROPOSE = (
    "Which steps could hold the decisive error, meaning the earliest one whose correction would have led to "
    'success? End your reply with "Steps:" and at most {count} step numbers, the likeliest first.'
)
_VOTE = (
    "Consider step {step}.\n"
    + "".join(f"{name.title()}: {question}\n" for name, question in QUESTIONS.items())
    + 'Reply with those four words, each followed by a colon and yes or no, then "Reason:" and one sentence.'
)


def needs_label(run: Run) -> bool:
    return run.failed and bool(run.steps) and not (run.label and run.label.origin == "injected")


def proposed_steps(reply: str, step_count: int) -> list[int]:
    # "1. Step 3" proposes 3.
    reply = re.sub(r"(?im)^\s*(?:\d[.)]|[-*])\s+(?=\W{0,2}(?:step|\d))", "", reply)
    _, *stated = re.split(r"(?i)\bsteps?\W{0,3}:", reply)
    named = r"(?i)\bstep #?(\d{1,6})\b"
    listing = re.match(r"(?i)(?:[\d\s,;*\[\]#.]|and|step)*", stated[-1] if stated else reply)
    numbers = re.findall(r"\d{1,6}", listing[0]) if listing and (stated or listing[0] == reply) else []
    if stated and len(mentioned := re.findall(r"(?im)^\W{0,2}step #?(\d{1,6})\b", stated[-1])) > len(numbers):
        numbers = mentioned
    numbers = numbers or re.findall(named, reply)
    return list(dict.fromkeys(number for number in map(int, numbers) if number < step_count))


def read_vote(reply: str) -> dict[str, Any]:
    """A question with no readable answer is None, and the vote is then an abstention."""
    reason = re.search(r"reason\W{0,2}:[\s*]*(.+)", reply, re.IGNORECASE)
    rest = reply.replace(reason[0], "") if reason else reply
    vote: dict[str, Any] = {}
    for name in QUESTIONS:
        answers = re.findall(
            rf"\b{name}[\s*]*[:=?-][\s*]*(yes|no)\b(?!\s*(?:or|/)\s*no)", rest, re.IGNORECASE
        )
        vote[name] = answers[-1].lower() == "yes" if answers else None
    return vote | {"reason": reason[1].strip()[:300] if reason else ""}


def _is_whole(vote: dict[str, Any]) -> bool:
    return all(vote[name] is not None for name in QUESTIONS)


@dataclass(frozen=True)
class Jury:
    proposer: ChatModel
    judges: Sequence[ChatModel]
    """A model may be listed more than once. Each entry samples with its own seed and sees no other vote."""
    candidates: int = 3
    budget: int = 6000
    reply_tokens: int = 512

    def label(self, run: Run) -> Run:
        """A label that the run already has is never shown to a model, and stays in place."""
        vote: dict[str, Any] = {"proposer": self.proposer.name, "proposed": [], "votes": [], "step": None}
        try:
            label, proposed, votes = self._voted(run)
        except PromptFailure as failure:
            return run.model_copy(update={"meta": run.meta | {"labelling": vote | {"skipped": str(failure)}}})
        vote |= {"proposed": proposed, "votes": votes, "step": label and label.step}
        kept = run.label if _by_people(run) or (run.true_step is None and not label) else label
        return run.model_copy(update={"label": kept, "meta": run.meta | {"labelling": vote}})

    def _vote(self, voter: ChatModel, prompt: str, seat: int) -> dict[str, Any]:
        reply = voter.reply(
            prompt,
            self.reply_tokens,
            seat,
            readable=lambda own: not own.cut and _is_whole(read_vote(own.text)),
        )
        return read_vote("" if reply.cut else reply.text)

    def _voted(self, run: Run) -> tuple[Label | None, list[int], list[dict[str, Any]]]:
        """The label if a step passes, the steps that were proposed, and every vote."""
        record = failure_record(run, self.budget)
        # Even a cut reply may propose, since the voters decide.
        reply = self.proposer.reply(
            record + _PROPOSE.format(count=self.candidates),
            self.reply_tokens,
            readable=lambda own: bool(proposed_steps(own.text, len(run.steps))),
        )
        proposed = proposed_steps(reply.text, len(run.steps))[: self.candidates]
        votes: list[dict[str, Any]] = []
        # The earliest step that passes is the label, so later ones need no vote.
        for step in sorted(proposed):
            cast = [
                {"step": step, "judge": judge.name}
                | self._vote(judge, record + _VOTE.format(step=step), seat)
                for seat, judge in enumerate(self.judges)
            ]
            votes += cast
            ayes = [vote for vote in cast if all(vote[name] for name in QUESTIONS)]
            if 2 * len(ayes) > len(cast):
                names = ", ".join(dict.fromkeys(model.name for model in (self.proposer, *self.judges)))
                label = Label(
                    step=step,
                    agent=run.steps[step].agent,
                    reason=next((vote["reason"] for vote in ayes if vote["reason"]), ""),
                    origin="natural",
                    labelled_by=f"{names}, model-labelled",
                )
                return label, proposed, votes
        return None, proposed, votes

    def estimate(self, runs: Sequence[Run]) -> dict[str, int]:
        """An upper bound: an early candidate may pass, and saved replies cost nothing."""
        votes = self.candidates * len(self.judges)
        questions = estimated_tokens(_PROPOSE) + votes * estimated_tokens(_VOTE)
        records = sum(estimated_tokens(failure_record(run, self.budget)) for run in runs)
        return {
            "runs": len(runs),
            "calls": len(runs) * (1 + votes),
            "prompt_tokens": (1 + votes) * records + len(runs) * questions,
            "generated_tokens": len(runs) * (1 + votes) * self.reply_tokens,
        }


def _by_people(run: Run) -> bool:
    return run.true_step is not None and "model-labelled" not in ((run.label and run.label.labelled_by) or "")


def summarise_votes(runs: Sequence[Run]) -> dict[str, Any]:
    """Agreement counts a run that the jury left unlabelled as a disagreement."""
    records = [run.meta["labelling"] for run in runs]
    votes = [vote for record in records for vote in record["votes"]]
    compared = [
        (run.fault_step, run.meta["labelling"])
        for run in runs
        if _by_people(run) and run.fault_step is not None
    ]

    def percent(hits: int, total: int) -> float | None:
        return round(100 * hits / total, 2) if total else None

    exact = sum(record["step"] == step for step, record in compared)
    agreement = {
        "runs": len(compared),
        "exact": percent(exact, len(compared)),
        "exact_where_labelled": percent(exact, sum(record["step"] is not None for _, record in compared)),
        "among_proposed": percent(
            sum(step in record["proposed"] for step, record in compared), len(compared)
        ),
    }
    return {
        "runs": len(records),
        "labelled": sum(record["step"] is not None for record in records),
        "skipped": sum("skipped" in record for record in records),
        "without_a_proposal": sum(not (record["proposed"] or "skipped" in record) for record in records),
        "votes": len(votes),
        "abstentions": sum(not _is_whole(vote) for vote in votes),
        "agreement": agreement if compared else None,
    }
