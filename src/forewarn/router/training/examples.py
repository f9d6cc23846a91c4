"""The judge's teacher, and its examples for both stages."""

import json
import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from forewarn.router.counting import Count
from forewarn.router.debates import Debate, Round
from forewarn.router.judge_format import Decision, JudgeFormat, facts_of, transcript
from forewarn.router.scenes import RISKS, Scene
from forewarn.router.training.recipe import JudgeRecipe, Penalties
from forewarn.scorers.language.prompts import Prompt
from forewarn.training.bppo.packing import BasePack, Target
from forewarn.training.packed_trainer import PackedTrainer, trainer_options
from forewarn.training.whole_runs import Row

TOO_EARLY, TOO_LATE = -0.5, -0.25
DECISIONS = [Decision(risk, sufficient) for risk in RISKS for sufficient in (False, True)]


class Teacher(Count):
    """It weighs the facts of the judge's prompt, and does so apart for scenes in doubt."""

    @staticmethod
    def facts(scene: Scene, rounds: Sequence[Round]) -> list[str]:
        added = (facts_of(scene, rounds[: count + 1]) for count in range(len(rounds)))
        return [f"{scene.in_doubt} {fact}" for facts in added for fact in facts]

    def labelled(self, form: JudgeFormat, debate: Debate) -> list[tuple[Prompt, Decision]]:
        """Each round, through the first at which it would stop on the true risk."""
        rounds, risk = list[tuple[Prompt, Decision]](), debate.risk or "High"
        for count, prompt in enumerate(form.prompts(transcript(debate.scene, debate.rounds)), 1):
            own = self.rule(debate.scene, debate.rounds[:count])
            rounds.append((prompt, Decision(risk, (own.status, own.risk) == ("sufficient", risk))))
            if rounds[-1][1].sufficient:
                break
        return rounds


def judge_packs(
    form: JudgeFormat, debates: Sequence[Debate], teacher: Teacher, recipe: JudgeRecipe, counts: Counter[str]
) -> list[Row]:
    """The boundary pair is the last insufficient round and the first sufficient one."""
    draw, rows, size = random.Random(recipe.seed), [], recipe.data.debates_per_pass
    shuffled = draw.sample(list(debates), len(debates))
    for start in range(0, len(shuffled), size):
        pack, weights = BasePack(form), dict[Target, float]()
        for debate in shuffled[start : start + size]:
            rounds = teacher.labelled(form, debate)
            for prompt, right in rounds[-2:] if rounds[-1][1].sufficient else ():
                sides = (right, right._replace(sufficient=not right.sufficient))
                chosen, rejected = (pack.targets(prompt, form.decision_ids(side)) for side in sides)
                pack.pairs.append((chosen, rejected))
            counts["debates that never suffice, and so give no pair"] += not rounds[-1][1].sufficient
            counts["debates with text cut or rounds left out"] += rounds[-1][0].left_out
            # A debate goes on after a doubted Low, so the judge must know later rounds too.
            taught = None if draw.random() < recipe.data.past_boundary else len(rounds)
            for count, prompt in enumerate(form.prompts(transcript(debate.scene, debate.rounds))[:taught], 1):
                own = teacher.rule(debate.scene, debate.rounds[:count])
                for risk, chance in teacher.chances(debate.scene, debate.rounds[:count]).items():
                    share = (is_true := risk == debate.risk) + recipe.bppo.teacher_share * (chance - is_true)
                    said = Decision(risk, (own.status, own.risk) == ("sufficient", risk))
                    weights |= dict.fromkeys(pack.targets(prompt, form.decision_ids(said)), share)
        counts["pairs"] += len(pack.pairs)
        rows.append(pack.as_row() | {"verdicts": list(weights), "verdict_weights": list(weights.values())})
    return rows


def judge_reward(said: Decision, right: Decision, penalties: Penalties) -> float:
    if not said.sufficient:
        return TOO_LATE if right.sufficient else 1.0
    out = RISKS.index(said.risk) - RISKS.index(right.risk)
    route = out * penalties.too_low if out < 0 else -out * penalties.too_high if out else 1.0
    return route + (0 if right.sufficient else TOO_EARLY)


def judge_cuts(
    form: JudgeFormat, debates: Sequence[Debate], teacher: Teacher, recipe: JudgeRecipe, counts: Counter[str]
) -> list[Row]:
    """Each debate is cut at one side of its boundary, and has a reward for each of the `DECISIONS`."""
    draw, rows = random.Random(recipe.seed), []
    for debate in debates:
        (prompt, right), pack = draw.choice(teacher.labelled(form, debate)[-2:]), BasePack(form)
        pack.verdicts = [own for said in DECISIONS for own in pack.targets(prompt, form.decision_ids(said))]
        rewards = [judge_reward(said, right, recipe.penalties) for said in DECISIONS]
        rows.append(pack.as_row() | {"rewards": rewards})
    counts["examples not reached before the last update"] = recipe.grpo.unreached(len(rows))
    return rows


class JudgeGRPOTrainer(PackedTrainer):
    """A judge has six answers, so one pass gives all of a group's samples, and nothing is generated."""

    def __init__(self, job: Any, rows: list[Row]) -> None:
        super().__init__(rows, job.form.verdict_tokens, **trainer_options(job))
        self._grpo = job.recipe.grpo

    def _log_chances(self, model: Any, row: Row) -> torch.Tensor:
        nodes = list(dict.fromkeys(node for node, _ in row["verdicts"]))
        logits = self._logits(model, row, nodes, self._verdict_tokens) / self._grpo.temperature
        risks, stops = logits[0, : len(RISKS), None], logits[1:, len(RISKS) :]
        return (risks.log_softmax(0) + stops.log_softmax(1)).flatten()

    def compute_loss(self, model: Any, inputs: dict[str, str], *_: Any, **__: Any) -> torch.Tensor:
        row = json.loads(inputs["pack"])
        anchor = self._from_reference(row, lambda reference: self._log_chances(reference, row))
        own = self._log_chances(model, row)
        samples = own.detach().exp().multinomial(self._grpo.samples, replacement=True)
        paid, distance = own.new_tensor(row["rewards"])[samples], own.exp() @ (own - anchor)
        self._record({"reward": paid, "kl": distance[None]})
        return self._grpo.kl * distance - ((paid - paid.mean()) * own[samples]).mean()
