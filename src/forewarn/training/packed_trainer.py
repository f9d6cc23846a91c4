"""TRL's DPOTrainer on rows that are token trees: what both `stream` stages share."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from datasets import Dataset
from peft.tuners.lora import LoraLayer
from trl import DPOConfig, DPOTrainer
from trl.trainer.utils import use_adapter

from forewarn.training.fitting import passes_per_update, trainer_arguments
from forewarn.training.frozen_layers import FrozenLayers
from forewarn.training.policy import load_policy
from forewarn.training.stage import BaseJob
from forewarn.training.token_tree import tree_logits
from forewarn.training.whole_runs import Row, share_caught


def trainer_options(job: BaseJob) -> dict[str, Any]:
    arguments = DPOConfig(
        **trainer_arguments(job),
        beta=job.recipe.bppo.beta,
        # The format has already fitted each prompt, and counted what it cut.
        max_length=None,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=passes_per_update(job.recipe, job.stage),
    )
    return {"model": load_policy(job), "args": arguments, "processing_class": job.form.tokenizer}


class TokenDPOTrainer(DPOTrainer):
    """Stock DPO on `prompt_ids`, `chosen_ids` and `rejected_ids`, the tokens that inference sees."""

    def _prepare_dataset(self, dataset: Dataset, *_: Any, **__: Any) -> Dataset:
        return dataset


class PackedTrainer(TokenDPOTrainer):
    """`verdict_tokens` begin with "continue" and "alarm". `validation` holds the rows of `run_rows`."""

    def __init__(
        self,
        rows: list[Row],
        verdict_tokens: Sequence[int],
        validation: Sequence[Row] = (),
        far: float = 0.05,
        **options: Any,
    ) -> None:
        super().__init__(
            train_dataset=_as_dataset(rows),
            eval_dataset=_as_dataset(validation) if validation else None,
            data_collator=lambda batch: {"pack": batch[0]["pack"]},
            **options,
        )
        if self.args.per_device_train_batch_size != 1:
            raise ValueError("a pack is a whole pass: set per_device_train_batch_size to 1")
        self._verdict_tokens, self._validation, self._far = verdict_tokens, validation, far
        self._frozen = FrozenLayers(self.model)
        self._references: dict[int, torch.Tensor] = {}
        for layer in self.model.modules() if self.args.bf16 else ():
            if isinstance(layer, LoraLayer):
                # It would cast each input to float32, only for autocast to cast it back.
                layer.cast_input_dtype_enabled = False

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Every process reads all of it, since sharded ones must make the same passes."""
        self.model.eval()
        with torch.no_grad():
            margins = [
                own.cpu().numpy() for row in self._validation for own in self._margins(self.model, row)
            ]
        runs = [run for row in self._validation for run in row["runs"]]
        self.log(metrics := {"eval_caught": share_caught(runs, margins, self._far)})
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return {"eval_caught": metrics["eval_caught"]}

    def _logits(self, model: Any, row: Row, nodes: Sequence[int], only: Sequence[int] = ()) -> torch.Tensor:
        """A row of logits for each node. Nothing past the last is read, unless that fills the cache."""
        size = len(row["tokens"]) if self._frozen.lacks(_key(row)) else 1 + max(nodes, default=0)
        with self._frozen.once(_key(row)), self.accelerator.autocast():
            logits, places = tree_logits(
                model,
                row["tokens"][:size],
                row["parents"][:size],
                nodes or [0],
                self.accelerator.device,
                only,
            )
        return logits[[places[node] for node in nodes]]

    def _margins(self, model: Any, row: Row) -> list[torch.Tensor]:
        """For each run of a row of `run_rows`, the log-odds of an alarm at each of its scored steps."""
        nodes = [node for run in row["runs"] for node in run["nodes"]]
        go_on, alarm = self._logits(model, row, nodes, self._verdict_tokens).T
        return list((alarm - go_on).split([len(run["nodes"]) for run in row["runs"]]))

    def _from_reference(self, row: Row, measure: Callable[[Any], torch.Tensor]) -> torch.Tensor:
        """Measured once for all epochs, unless the reference may be sharded and every process is needed."""
        if self.ref_model is not None:
            with torch.no_grad():
                return measure(self.ref_model)
        if (key := hash(json.dumps(row))) not in self._references:
            model = self.accelerator.unwrap_model(self.model)
            with torch.no_grad(), use_adapter(model, "ref" if "ref" in model.peft_config else None):
                self._references[key] = measure(self.model)
        return self._references[key]

    def _record(self, measures: dict[str, torch.Tensor]) -> None:
        own = [[values.detach().float().sum().item(), len(values)] for values in measures.values()]
        totals = self.accelerator.reduce(torch.tensor(own, device=self.accelerator.device), reduction="sum")
        for name, (total, count) in zip(measures, totals.tolist(), strict=True):
            if count:
                self._metrics["train"][name].append(total / count)


def _as_dataset(rows: Sequence[Row]) -> Dataset:
    """As JSON, because Arrow cannot infer a type from a row whose term is empty."""
    return Dataset.from_dict({"pack": [json.dumps(row) for row in rows]})


def _key(row: Row) -> int:
    return hash((tuple(row["tokens"]), tuple(row["parents"])))
