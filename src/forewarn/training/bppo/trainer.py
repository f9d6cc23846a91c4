"""TRL's DPOTrainer for prompts that are already tokens, and its packed form for `stream`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from datasets import Dataset
from torch.nn.functional import logsigmoid
from trl import DPOTrainer
from trl.trainer.utils import use_adapter

from forewarn.training.bppo.packing import TERMS, Target
from forewarn.training.token_tree import tree_logits


class TokenDPOTrainer(DPOTrainer):
    """Stock DPO on `prompt_ids`, `chosen_ids` and `rejected_ids`, the tokens that inference sees."""

    def _prepare_dataset(self, dataset: Dataset, *_: Any, **__: Any) -> Dataset:
        return dataset


class _Scores:
    """One pass's log-probabilities, looked up by target."""

    def __init__(
        self, model: Any, row: dict[str, Any], size: int, targets: list[Target], device: torch.device
    ) -> None:
        self._index = {(node, token): index for index, (node, token) in enumerate(targets)}
        nodes = [node for node, _ in targets]
        logits, rows = tree_logits(model, row["tokens"][:size], row["parents"][:size], nodes or [0], device)
        # One lookup, because each one's gradient is as large as the vocabulary.
        self._values = logits.log_softmax(-1)[[rows[node] for node in nodes], [token for _, token in targets]]

    def of(self, targets: Sequence[Target]) -> torch.Tensor:
        return self._values[[self._index[node, token] for node, token in targets]]

    def margins(self, pairs: Sequence[tuple[list[Target], list[Target]]]) -> torch.Tensor:
        differences = [self.of(chosen).sum() - self.of(rejected).sum() for chosen, rejected in pairs]
        return torch.stack(differences) if differences else self.of([])


class PackedDPOTrainer(TokenDPOTrainer):
    """DPO's loss on a pack's pairs, plus supervised terms, from one pass of each model."""

    def __init__(
        self,
        rows: list[dict[str, Any]],
        weights: dict[str, float],
        verdict_tokens: Sequence[int],
        **options: Any,
    ) -> None:
        # As JSON, because Arrow cannot infer a type from a row whose term is empty.
        dataset = Dataset.from_dict({"pack": [json.dumps(row) for row in rows]})
        super().__init__(
            train_dataset=dataset, data_collator=lambda batch: {"pack": batch[0]["pack"]}, **options
        )
        if self.args.per_device_train_batch_size != 1:
            raise ValueError("a pack is a whole pass: set per_device_train_batch_size to 1")
        self._verdict_tokens = verdict_tokens
        self._weights = weights
        # Dividing by the average count, not the pack's own, gives every example the same weight.
        self._usual = {term: sum(len(row[term]) for row in rows) / len(rows) or 1 for term in TERMS}

    def compute_loss(self, model: Any, inputs: dict[str, str], *_: Any, **__: Any) -> torch.Tensor:
        row, device = json.loads(inputs["pack"]), self.accelerator.device
        paired = [target for pair in row["pairs"] for side in pair for target in side]
        with torch.no_grad(), self._reference() as reference:
            # Even with no pair, sharded processes must all take part in the pass.
            size = 1 + max((node for node, _ in paired), default=0)
            reference_margins = _Scores(reference, row, size, paired, device).margins(row["pairs"])
        judged = row["verdicts"] + row["divergences"]
        supervised = row["text"] + judged + self._opposites(judged)
        scores = _Scores(model, row, len(row["tokens"]), paired + supervised, device)
        gains = self.beta * (scores.margins(row["pairs"]) - reference_margins)
        verdict_margins = self._verdict_margins(scores, row["verdicts"])
        losses = {
            "pairs": -logsigmoid(gains),
            "text": -scores.of(row["text"]),
            "verdicts": -scores.of(row["verdicts"]),
            "divergences": -logsigmoid(self._verdict_margins(scores, row["divergences"])),
        }
        measures = {f"loss/{term}": values for term, values in losses.items()}
        self._record(measures | {"accuracy/pairs": gains > 0, "accuracy/verdicts": verdict_margins > 0})
        return torch.stack(
            [self._weights[term] * losses[term].sum() / self._usual[term] for term in TERMS]
        ).sum()

    def _verdict_margins(self, scores: _Scores, targets: list[Target]) -> torch.Tensor:
        rivals = scores.of(self._opposites(targets)).reshape(len(targets), len(self._verdict_tokens) - 1)
        return scores.of(targets) - rivals.logsumexp(-1)

    def _opposites(self, verdicts: list[Target]) -> list[Target]:
        return [(node, other) for node, token in verdicts for other in self._verdict_tokens if other != token]

    @contextmanager
    def _reference(self) -> Iterator[Any]:
        if self.ref_model is not None:
            yield self.ref_model
            return
        model = self.accelerator.unwrap_model(self.model)
        with use_adapter(model, "ref" if "ref" in model.peft_config else None):
            yield self.model

    def _record(self, measures: dict[str, torch.Tensor]) -> None:
        own = [[values.detach().float().sum().item(), len(values)] for values in measures.values()]
        totals = self.accelerator.reduce(torch.tensor(own, device=self.accelerator.device), reduction="sum")
        for name, (total, count) in zip(measures, totals.tolist(), strict=True):
            if count:
                self._metrics["train"][name].append(total / count)
