"""Stage 1's examples in the `stream` format: all that is known of one task, as one token tree."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from forewarn.labelling.pairs import Pair
from forewarn.labelling.splits import by_task
from forewarn.models.local_session import shared_length
from forewarn.runs import SAFE, Run
from forewarn.scorers.language.answers import CONTINUE, Answer, right_alarm
from forewarn.scorers.language.prompts import LineFormat, Prompt
from forewarn.scorers.language.stream import StreamFormat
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
        self._judged: set[tuple[Prompt, bool]] = set()

    def add_pair(self, pair: Pair) -> None:
        prompt = self._form.prompt_for(pair.run, pair.step_count)
        chosen, rejected = (
            self._form.decision_ids(answer, prompt) for answer in (pair.chosen, pair.rejected)
        )
        self.pairs.append((self.targets(prompt, chosen), self.targets(prompt, rejected)))

    def add_text(self, prompt: Prompt, answer: Answer) -> None:
        """Teach what follows the verdict. The verdict itself has its own terms."""
        self.text += self.targets(prompt, self._form.answer_ids(answer, prompt))[1:]

    def add_verdict(self, prompt: Prompt, alarm: bool) -> None:
        # Twins repeat their run's verdicts, and walking the tree for each is most of the packing time.
        if (prompt, alarm) not in self._judged:
            self._judged.add((prompt, alarm))
            token = self._form.alarm_token if alarm else self._form.continue_token
            self.verdicts += self.targets(prompt, [token])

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


def pack_tasks(
    form: StreamFormat,
    runs: Sequence[Run],
    pairs: Sequence[Pair],
    late_share: float,
    counts: Counter[str],
    trail: int = 0,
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
        packs = _pack_task(form, ordered, pairs_by_run, late_share, counts, trail)
        rows += [pack.as_row() for pack in packs if len(pack.tree)]
    return rows


def _pack_task(
    form: StreamFormat,
    runs: list[Run],
    pairs: dict[str, list[Pair]],
    late_share: float,
    counts: Counter[str],
    trail: int,
) -> Iterator[Pack]:
    pack = Pack(form)
    safe = [run for run in runs if run.true_step == SAFE]
    for run in runs:
        fault, own_pairs = run.fault_step, pairs.get(run.id, [])
        prompts = list(form.walk(run, None if fault is None else fault + 3))
        judged = prompts[1:] if fault is None else prompts[1 : fault + 2]
        counts["runs with text cut or steps left out"] += any(prompt.left_out for prompt in judged)
        if len(pack.tree) > form.limits.context // 2:
            yield pack
            pack = Pack(form)
        for previous, prompt in zip(prompts, judged, strict=False):
            if prompt.first_step != previous.first_step:
                yield pack
                pack = Pack(form)
            here = [pair for pair in own_pairs if max(pair.step_count, 1) == prompt.step_count]
            for pair in here:
                pack.add_pair(pair)
            pack.add_verdict(prompt, alarm=prompt.step_count - 1 == fault)
        if fault is None:
            pack.add_text(prompts[-1], CONTINUE)
            continue
        if own_pairs:
            _add_alarm_text(pack, form, run, own_pairs, prompts, late_share, counts)
        twin = next((other for other in safe if other.steps[:fault] == run.steps[:fault]), None)
        if twin and len(twin.steps) > fault and _differs_by_its_fault(run, twin, fault):
            pack.add_divergence(judged[-1], form.extend(prompts[fault], twin.steps[fault]), trail)
    yield pack


def _differs_by_its_fault(run: Run, twin: Run, step: int) -> bool:
    """A replay may also reword the step, and then its first difference is no evidence."""
    origin = run.label.origin if run.label else None
    if origin != "replay":
        return origin == "injected"
    faulty, sound = (_WORD.findall(side.steps[step].as_text()) for side in (run, twin))
    changes = SequenceMatcher(None, faulty, sound, autojunk=False).get_opcodes()
    changed = [max(end - start, last - first) for kind, start, end, first, last in changes if kind != "equal"]
    return len(changed) == 1 and changed[0] <= _MOST_WORDS_IN_A_FAULT


def _add_alarm_text(
    pack: Pack,
    form: StreamFormat,
    run: Run,
    pairs: list[Pair],
    prompts: list[Prompt],
    late_share: float,
    counts: Counter[str],
) -> None:
    """Some alarms are taught a step or two late, so that the auditor can name an earlier step."""
    alarm = next((pair.chosen for pair in pairs if pair.chosen.alarm), None) or right_alarm(run)
    on_time, *later = prompts[alarm.step + 1 :]
    later = [prompt for prompt in later if prompt.first_step == on_time.first_step]
    draw = random.Random(run.id)
    prompt = draw.choice(later) if later and draw.random() < late_share else on_time
    counts["alarm texts longer than limits.answer"] += (
        len(form.answer_ids(alarm, prompt)) > form.limits.answer
    )
    pack.add_text(prompt, alarm)
