"""Stage 1's examples in the `stream` format: all that is known of one task, as one token tree."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from statistics import fmean
from typing import Any

from forewarn.labelling.pairs import Pair, due_step, is_twin
from forewarn.labelling.splits import by_task
from forewarn.models.local_session import shared_length
from forewarn.runs import SAFE, Run, Step
from forewarn.scorers.language.answers import CONTINUE, Answer, right_alarm
from forewarn.scorers.language.prompts import LineFormat, Prompt
from forewarn.scorers.language.stream import StreamFormat
from forewarn.training.data import weight_of
from forewarn.training.recipe import Bppo
from forewarn.training.token_tree import TokenTree

Target = tuple[int, int]
"""A node, and the token that should follow it."""

TERMS = ("pairs", "text", "verdicts", "divergences")
_WORD = re.compile(r"\w+")
_MOST_WORDS_IN_A_FAULT = 3


class BasePack:
    """One forward pass, and the targets of each term of the loss."""

    def __init__(self, form: LineFormat) -> None:
        self.tree = TokenTree()
        self.pairs: list[tuple[list[Target], list[Target]]] = []
        self.text: list[Target] = []
        self.verdicts: list[Target] = []
        self.divergences: list[Target] = []
        self._form = form

    def targets(self, prompt: Prompt, answer: list[int]) -> list[Target]:
        return list(zip(self.tree.add_answer(self._form.prompt_ids(prompt), answer), answer, strict=True))

    def as_row(self) -> dict[str, Any]:
        targets = {term: list(dict.fromkeys(getattr(self, term))) for term in TERMS[1:]}
        return {"tokens": self.tree.tokens, "parents": self.tree.parents, "pairs": self.pairs, **targets}


class Pack(BasePack):
    _form: StreamFormat

    def __init__(self, form: StreamFormat) -> None:
        super().__init__(form)
        self._ends: dict[Prompt, int] = {}
        self._lessons = defaultdict[int, list[tuple[float, float]]](list)
        self.has_twins = False

    def as_row(self) -> dict[str, Any]:
        """A node's lessons become a weight for each verdict. What twins repeat counts once."""
        weights: dict[Target, float] = {}
        for node, lessons in self._lessons.items():
            risks, shares = zip(*lessons, strict=True)
            risk, total = fmean(risks, shares), max(shares) if self.has_twins else sum(shares)
            for token, share in ((self._form.alarm_token, risk), (self._form.continue_token, 1 - risk)):
                weights |= {(node, token): total * share} if share else {}
        return super().as_row() | {"verdicts": list(weights), "verdict_weights": list(weights.values())}

    def add_pair(self, pair: Pair) -> None:
        prompt = self._form.prompt_for(pair.run, pair.step_count)
        chosen, rejected = (
            self._form.decision_ids(answer, prompt) for answer in (pair.chosen, pair.rejected)
        )
        self.pairs.append((self.targets(prompt, chosen), self.targets(prompt, rejected)))

    def add_text(self, prompt: Prompt, answer: Answer) -> None:
        """Teach what follows the verdict. The verdict itself has its own terms."""
        self.text += self.targets(prompt, self._form.answer_ids(answer, prompt))[1:]

    def add_alarm_text(
        self, run: Run, pairs: list[Pair], prompts: list[Prompt], late_share: float, counts: Counter[str]
    ) -> None:
        """Some alarms are taught a step or two late, so that the auditor can name an earlier step."""
        alarm = next((pair.chosen for pair in pairs if pair.chosen.alarm), None) or right_alarm(run)
        on_time, *later = prompts
        later = [prompt for prompt in later if prompt.is_scored and prompt.first_step == on_time.first_step]
        draw = random.Random(run.id)
        prompt = draw.choice(later) if later and draw.random() < late_share else on_time
        counts["alarm texts longer than limits.answer"] += (
            len(self._form.answer_ids(alarm, prompt)) > self._form.limits.answer
        )
        self.add_text(prompt, alarm)

    def add_verdict(self, prompt: Prompt, risk: float, weight: float) -> None:
        # Twins repeat their run's prompts, and walking the tree for each is most of the packing time.
        if prompt not in self._ends:
            self._ends[prompt] = self.tree.add(self._form.prompt_ids(prompt))[-1]
        self._lessons[self._ends[prompt]].append((risk, weight))

    def add_divergence(self, faulty: Prompt, sound: Prompt, trail: int = 0) -> None:
        """Where a faulty step first departs from its twin is where the evidence is, so judge there too.

        `trail` more tokens of each, spread over the rest of the step, carry that to the verdict at its end.
        """
        wrong, right = (self.tree.add(self._form.prompt_ids(prompt)) for prompt in (faulty, sound))
        first = shared_length(wrong, right)
        if first == min(len(wrong), len(right)):
            return
        for nodes, token in ((wrong, self._form.alarm_token), (right, self._form.continue_token)):
            rest = len(nodes) - 1 - first
            # Squared, so that most fall near the evidence, which may take a few tokens to show.
            places = {first + math.ceil(rest * (count / (trail + 1)) ** 2) for count in range(trail + 1)}
            self.divergences += [(nodes[place], token) for place in sorted(places)]


@dataclass(frozen=True)
class Lessons:
    """What each step is taught, beyond the labels."""

    bppo: Bppo
    teacher_risks: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def at(self, run: Run, step: int, due: int | None, scored_steps: int) -> tuple[float, float]:
        """The risk to teach, and its weight. A long run's outcome says less about each of its steps."""
        risk, weight = float(not run.succeeded), scored_steps**-0.5
        if due is not None or run.true_step == SAFE:
            foretold = self.bppo.outcome_weight * weight
            risk, weight = ((step == due) + foretold * risk) / (1 + foretold), 1.0
        if run.id in self.teacher_risks:
            risk += self.bppo.teacher_share * (self.teacher_risks[run.id][step] - risk)
        return risk, weight * weight_of(run)


def pack_tasks(
    form: StreamFormat, runs: Sequence[Run], pairs: Sequence[Pair], lessons: Lessons, counts: Counter[str]
) -> list[dict[str, Any]]:
    """A row for each task, or several if its runs together outgrow the context."""
    pairs_by_run = defaultdict(list)
    for pair in pairs:
        pairs_by_run[pair.run.id].append(pair)
    known = {run.id for run in runs}
    only_in_pairs = [own[0].run for run_id, own in pairs_by_run.items() if run_id not in known]
    rows = []
    for group in by_task([*runs, *only_in_pairs]).values():
        # Pairs go first, so that the reference model need only read the start of the row.
        ordered = sorted(group, key=lambda run: run.id not in pairs_by_run)
        packs = _pack_task(form, ordered, pairs_by_run, lessons, counts)
        rows += [pack.as_row() for pack in packs if len(pack.tree)]
    return rows


def _pack_task(
    form: StreamFormat, runs: list[Run], pairs: dict[str, list[Pair]], lessons: Lessons, counts: Counter[str]
) -> Iterator[Pack]:
    pack = Pack(form)
    safe = [run for run in runs if run.true_step == SAFE]
    for run in runs:
        due, own_pairs = due_step(run), pairs.get(run.id, [])
        if due is None and run.fault_step is not None:
            counts["failed runs skipped, since no agent speaks at or after their label"] += 1
            continue
        prompts = list(form.walk(run, None if due is None else due + 3))
        read = prompts[1:] if due is None else prompts[1 : due + 2]
        scored_steps = sum(prompt.is_scored for prompt in read)
        counts["runs with text cut or steps left out"] += any(prompt.left_out for prompt in read)
        if len(pack.tree) > form.limits.context // 2:
            yield pack
            pack = Pack(form)
        for previous, prompt in zip(prompts, read, strict=False):
            if prompt.first_step != previous.first_step:
                yield pack
                pack = Pack(form)
            pack.has_twins |= is_twin(run)
            for pair in own_pairs:
                if max(pair.step_count, 1) == prompt.step_count:
                    pack.add_pair(pair)
            if prompt.is_scored:
                pack.add_verdict(prompt, *lessons.at(run, prompt.step_count - 1, due, scored_steps))
        if due is None:
            if form.explains and run.succeeded and scored_steps and prompts[-1].is_scored:
                pack.add_text(prompts[-1], CONTINUE)
            continue
        counts["decisive steps with words cut"] += read[-1].lines[-1].tokens_cut > 0
        counts["decisive steps with a call cut"] += _has_cut_call(form, read[-1], run.steps[due])
        if own_pairs and form.explains:
            pack.add_alarm_text(run, own_pairs, prompts[due + 1 :], lessons.bppo.late_share, counts)
        twin = next((other for other in safe if other.steps[:due] == run.steps[:due]), None)
        if twin and len(twin.steps) > due and _differs_by_its_fault(run, twin, due):
            pack.add_divergence(read[-1], form.extend(prompts[due], twin.steps[due]), lessons.bppo.trail)
    yield pack


def _has_cut_call(form: StreamFormat, prompt: Prompt, step: Step) -> bool:
    shown = form.decode(prompt.lines[-1].ids)
    return any(form.plain(call.as_text()) not in shown for call in step.tool_calls)


def _differs_by_its_fault(run: Run, twin: Run, step: int) -> bool:
    """A replay may also reword the step, and then its first difference is no evidence."""
    origin = run.label.origin if run.label else None
    if origin != "replay":
        return origin == "injected"
    faulty, sound = (_WORD.findall(side.steps[step].as_text()) for side in (run, twin))
    changes = SequenceMatcher(None, faulty, sound, autojunk=False).get_opcodes()
    changed = [max(end - start, last - first) for kind, start, end, first, last in changes if kind != "equal"]
    return len(changed) == 1 and changed[0] <= _MOST_WORDS_IN_A_FAULT
