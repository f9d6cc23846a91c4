"""Stage 1's loss in the `stream` format: DPO's on a pack's pairs, plus supervised terms."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import logsigmoid

from forewarn.training.bppo.packing import TERMS, Target
from forewarn.training.packed_trainer import PackedTrainer
from forewarn.training.whole_runs import Row


class _Scores:
    """One pass's log-probabilities, looked up by target.

    `logits` has a row for each of `nodes`, and a column for each of `only`, or else for every token.
    """

    def __init__(
        self, logits: torch.Tensor, nodes: list[int], targets: list[Target], only: Sequence[int]
    ) -> None:
        self._index = {(node, token): index for index, (node, token) in enumerate(targets)}
        rows = {node: row for row, node in enumerate(nodes)}
        columns = [only.index(token) if only else token for _, token in targets]
        # One lookup, because each one's gradient is as large as the vocabulary.
        self._values = logits.log_softmax(-1)[[rows[node] for node, _ in targets], columns]

    def of(self, targets: Sequence[Target]) -> torch.Tensor:
        return self._values[[self._index[node, token] for node, token in targets]]

    def margins(self, pairs: Sequence[tuple[list[Target], list[Target]]]) -> torch.Tensor:
        differences = [self.of(chosen).sum() - self.of(rejected).sum() for chosen, rejected in pairs]
        return torch.stack(differences) if differences else self.of([])


def _verdict_weights(row: Row) -> list[float]:
    return row.get("verdict_weights") or [1.0] * len(row["verdicts"])


class PackedDPOTrainer(PackedTrainer):
    def __init__(
        self,
        rows: list[Row],
        weights: dict[str, float],
        verdict_tokens: Sequence[int],
        explains: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(rows, verdict_tokens, **options)
        self._weights = weights
        # Pushing down every other word would take up most of what a few layers can learn.
        self._only = () if explains else verdict_tokens
        # Dividing by the average count, not the pack's own, gives every example the same weight.
        self._usual = {term: sum(len(row[term]) for row in rows) / len(rows) or 1 for term in TERMS}
        self._usual["verdicts"] = sum(sum(_verdict_weights(row)) for row in rows) / len(rows) or 1

    def compute_loss(self, model: Any, inputs: dict[str, str], *_: Any, **__: Any) -> torch.Tensor:
        row = json.loads(inputs["pack"])
        paired = [target for pair in row["pairs"] for side in pair for target in side]
        judged = row["verdicts"] + row["divergences"]
        scores = self._scores(model, row, paired + row["text"] + judged + self._opposites(judged))
        # Even with no pair, sharded processes must all take part in the reference's pass.
        needs_reference = paired or self.ref_model is not None
        before = (
            self._from_reference(row, lambda own: self._scores(own, row, paired).margins(row["pairs"]))
            if needs_reference
            else 0
        )
        gains, verdicts = self.beta * (scores.margins(row["pairs"]) - before), scores.of(row["verdicts"])
        shares = verdicts.new_tensor(_verdict_weights(row))
        losses = {
            "pairs": -logsigmoid(gains),
            "text": -scores.of(row["text"]),
            "verdicts": -verdicts * shares,
            "divergences": -logsigmoid(self._verdict_margins(scores, row["divergences"])),
        }
        measures = {f"loss/{term}": values for term, values in losses.items()}
        is_right = (self._verdict_margins(scores, row["verdicts"]) > 0) * shares / shares.mean()
        self._record(measures | {"accuracy/pairs": gains > 0, "accuracy/verdicts": is_right})
        return torch.stack(
            [self._weights[term] * losses[term].sum() / self._usual[term] for term in TERMS]
        ).sum()

    def _scores(self, model: Any, row: Row, targets: list[Target]) -> _Scores:
        nodes = list(dict.fromkeys(node for node, _ in targets))
        return _Scores(self._logits(model, row, nodes, self._only), nodes, targets, self._only)

    def _verdict_margins(self, scores: _Scores, targets: list[Target]) -> torch.Tensor:
        rivals = scores.of(self._opposites(targets)).reshape(len(targets), len(self._verdict_tokens) - 1)
        return scores.of(targets) - rivals.logsumexp(-1)

    def _opposites(self, verdicts: list[Target]) -> list[Target]:
        return [(node, other) for node, token in verdicts for other in self._verdict_tokens if other != token]
