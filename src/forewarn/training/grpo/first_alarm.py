"""Stage 2 on whole runs: sample where a run's first alarm falls, and reward that.

As in GRPO, a run's samples are a group, each is moved by its reward less the group's mean, and a KL term
anchors the model to stage 1. It departs in two ways. All samples come from one pass, since nothing is
generated. And advantages are not divided by their spread, which would erase the cost of a false alarm.
"""

import json
import random
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from scipy.optimize import brentq
from torch.nn.functional import logsigmoid

from forewarn.base.progress import log
from forewarn.training.packed_trainer import PackedTrainer
from forewarn.training.recipe import Grpo
from forewarn.training.whole_runs import Row

LATE_STEPS = 2
LATE_REWARD, LAST_REWARD = 0.25, 0.5
_SURVEYED_ROWS, _MOST_COST = 96, 100


def rewards(run: Row, false_alarm_cost: float) -> torch.Tensor:
    """For a first alarm at each scored step, and then for none."""
    steps = torch.arange(len(run["nodes"]))
    if not run["failed"]:
        paid = torch.full(steps.shape, -false_alarm_cost)
    elif run["due"] is None:
        # With only the outcome known, any alarm is right, and an earlier one saves more.
        paid = 1 - (1 - LAST_REWARD) * steps / max(1, len(steps) - 1)
    else:
        paid = (steps == run["due"]) + LATE_REWARD * (steps > run["due"])
    return torch.cat([paid, torch.zeros(1)])


def first_alarm_log_chances(margins: torch.Tensor) -> torch.Tensor:
    """In the order of `rewards`, given each step's log-odds of an alarm."""
    zero = margins.new_zeros(1)
    return torch.cat([zero, logsigmoid(-margins).cumsum(0)]) + torch.cat([logsigmoid(margins), zero])


def _kl(margins: torch.Tensor, anchor: torch.Tensor) -> torch.Tensor:
    own, anchored = (logsigmoid(torch.stack([side, -side])) for side in (margins, anchor))
    return (own.exp() * (own - anchored)).sum()


def operating_point(runs: Sequence[Row], margins: Sequence[torch.Tensor], far: float) -> tuple[float, float]:
    """The threshold at which `far` of the successes alarm, and the cost of a false alarm that makes it best.

    At that cost, raising or lowering every risk gains nothing, so only a better ranking is rewarded.
    """

    def expected(threshold: float, failed: bool) -> float:
        return sum(
            run["weight"] * float(first_alarm_log_chances(own - threshold).exp() @ rewards(run, 1))
            for run, own in zip(runs, margins, strict=True)
            if run["failed"] == failed
        )

    allowed, everything = far * sum(run["weight"] for run in runs if not run["failed"]), torch.cat([*margins])
    threshold = brentq(
        lambda own: expected(own, False) + allowed, everything.min() - 50, everything.max() + 50, xtol=1e-3
    )
    gained, lost = (expected(threshold - 0.1, own) - expected(threshold + 0.1, own) for own in (True, False))
    return threshold, min(max(gained / -lost, 1), _MOST_COST)


class FirstAlarmTrainer(PackedTrainer):
    """It is a DPOTrainer for the sake of TRL's reference model. None of DPO's loss is used."""

    def __init__(self, rows: list[Row], grpo: Grpo, verdict_tokens: Sequence[int], **options: Any) -> None:
        super().__init__(rows, verdict_tokens, **options)
        self._rows, self._grpo = rows, grpo
        self._usual = sum(run["weight"] for row in rows for run in row["runs"]) / len(rows)

    def _anchor(self, row: Row) -> Sequence[torch.Tensor]:
        margins = self._from_reference(row, lambda model: torch.cat(self._margins(model, row)))
        return (margins / self._grpo.temperature).split([len(run["nodes"]) for run in row["runs"]])

    @cached_property
    def _operating_point(self) -> tuple[float, float]:
        """Stage 1's, on some rows of each outcome. Every process, and a resumed run, finds the same."""
        shuffled = random.Random(self.args.seed).sample(self._rows, len(self._rows))
        rows = [
            row
            for failed in (False, True)
            for row in [own for own in shuffled if any(run["failed"] == failed for run in own["runs"])][:1]
        ]
        rows += [row for row in shuffled[:_SURVEYED_ROWS] if row not in rows]
        margins = [own.cpu() for row in rows for own in self._anchor(row)]
        threshold, cost = operating_point([run for row in rows for run in row["runs"]], margins, self._far)
        log.info(f"grpo: at a false-alarm rate of {self._far:.1%}, one costs as much as {cost:.1f} catches")
        return threshold, cost

    def compute_loss(self, model: Any, inputs: dict[str, str], *_: Any, **__: Any) -> torch.Tensor:
        row, grpo = json.loads(inputs["pack"]), self._grpo
        (threshold, cost), anchors = self._operating_point, self._anchor(row)
        # Seeded by the update, so that a resumed run draws what an unbroken one would.
        draw = torch.Generator().manual_seed(
            self.args.seed + 7919 * self.state.global_step + len(row["tokens"])
        )
        losses, earned, distances = [], [], []
        for run, margins, anchor in zip(row["runs"], self._margins(model, row), anchors, strict=True):
            policy = margins / grpo.temperature
            log_chances = first_alarm_log_chances(policy - threshold)
            samples = log_chances.detach().exp().cpu().multinomial(grpo.samples, True, generator=draw)
            earned.append(paid := rewards(run, cost)[samples].to(margins.device))
            distances.append(_kl(policy, anchor))
            gain = ((paid - paid.mean()) * log_chances[samples]).mean()
            losses.append(run["weight"] * (grpo.kl * distances[-1] - gain))
        self._record({"reward": torch.cat(earned), "kl": torch.stack(distances)})
        return torch.stack(losses).sum() / self._usual
