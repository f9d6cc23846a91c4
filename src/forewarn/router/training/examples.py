"""The judge's examples for both stages, and its reward."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from forewarn.router.debates import Debate, cited
from forewarn.router.judge_format import Decision, JudgeFormat, transcript
from forewarn.router.labels import right_decision, right_decisions
from forewarn.router.scenes import RISKS
from forewarn.router.training.recipe import Penalties
from forewarn.scorers.language.prompts import Prompt
from forewarn.training.bppo.packing import BasePack
from forewarn.training.grpo.rewards import MALFORMED
from forewarn.training.grpo.trainer import TokenGRPOTrainer

TOO_EARLY, TOO_LATE, RIGHT_BOX = -0.5, -0.25, 0.25


class JudgeReward(NamedTuple):
    format: float = 0.0
    route: float = 0.0
    timing: float = 0.0
    evidence: float = 0.0


def judge_reward(
    said: Decision | None, right: Decision, known: set[int], penalties: Penalties
) -> JudgeReward:
    """`known` are the boxes that the debaters have cited."""
    if said is None:
        return JudgeReward(format=MALFORMED)
    if not said.sufficient:
        return JudgeReward(timing=TOO_LATE if right.sufficient else 1.0)
    out = RISKS.index(said.risk) - RISKS.index(right.risk)
    route = out * penalties.too_low if out < 0 else -out * penalties.too_high if out else 1.0
    named = set(said.boxes)
    evidence = MALFORMED if named - known else RIGHT_BOX * (bool(named) and named == set(right.boxes))
    return JudgeReward(route=route, timing=0 if right.sufficient else TOO_EARLY, evidence=evidence)


def _labelled(form: JudgeFormat, debate: Debate) -> list[tuple[Prompt, Decision]]:
    return list(
        zip(form.prompts(transcript(debate.scene, debate.rounds)), right_decisions(debate), strict=False)
    )


def _past_boundary(form: JudgeFormat, debate: Debate) -> list[tuple[Prompt, Decision]]:
    prompts, boundary = form.prompts(transcript(debate.scene, debate.rounds)), len(right_decisions(debate))
    return [(prompts[index], right_decision(debate, index + 1)) for index in range(boundary, len(prompts))]


def judge_packs(
    form: JudgeFormat,
    debates: Sequence[Debate],
    per_pass: int,
    seed: int,
    counts: Counter[str],
    past_boundary: float = 0,
) -> list[dict[str, Any]]:
    """The boundary pair is the last insufficient round and the first sufficient one."""
    draw, rows = random.Random(seed), []
    shuffled = draw.sample(list(debates), len(debates))
    for start in range(0, len(shuffled), per_pass):
        pack, packed = BasePack(form), shuffled[start : start + per_pass]
        group = [_labelled(form, debate) for debate in packed]
        for rounds in group:
            for prompt, right in rounds[-2:] if rounds[-1][1].sufficient else ():
                wrong = right._replace(sufficient=not right.sufficient)
                # A sufficient round is also preferred to the same ruling at another risk.
                others = [
                    right._replace(risk=risk) for risk in RISKS if risk != right.risk and right.sufficient
                ]
                chosen = pack.targets(prompt, form.decision_ids(right))
                for rejected in (wrong, *draw.sample(others, min(1, len(others)))):
                    pack.pairs.append((chosen, pack.targets(prompt, form.decision_ids(rejected))))
            counts["debates that never suffice, and so give no pair"] += not rounds[-1][1].sufficient
            counts["debates with text cut or rounds left out"] += rounds[-1][0].left_out
        # High debates end early, so a judge that saw no more would take a late round to mean Low.
        group += [_past_boundary(form, debate) for debate in packed if draw.random() < past_boundary]
        for prompt, right in (example for rounds in group for example in rounds):
            targets = pack.targets(prompt, form.answer_ids(right))
            pack.verdicts += targets[:2]
            pack.text += targets[2:]
        counts["pairs"] += len(pack.pairs)
        rows.append(pack.as_row())
    return rows


def judge_prompts(form: JudgeFormat, debates: Sequence[Debate], seed: int) -> list[dict[str, Any]]:
    """Each debate is cut at one side of its boundary."""
    rows = []
    for debate in debates:
        rounds = _labelled(form, debate)
        count = random.Random(f"{seed}/{debate.key}").randint(max(1, len(rounds) - 1), len(rounds))
        prompt, right = rounds[count - 1]
        rows.append({"ids": form.prompt_ids(prompt), "right": right, "cited": cited(debate.rounds[:count])})
    return rows


class JudgeGRPOTrainer(TokenGRPOTrainer):
    axes = JudgeReward._fields
    penalties: Penalties

    def reward_for(self, row: dict[str, Any], answer: list[int] | None) -> JudgeReward:
        said = None if answer is None else self._form.parse(answer)
        return judge_reward(said, row["right"], row["cited"], self.penalties)
