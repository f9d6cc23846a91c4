"""TRL's GRPOTrainer on a format's own tokens, with one pass over each group's prompt."""

from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback, set_seed
from trl import GRPOTrainer
from trl.models import unwrap_model_for_generation
from trl.rewards import get_soft_overlong_punishment
from trl.trainer.utils import split_tensor_dict

from forewarn.models.local import sample, samples_at_once
from forewarn.training.grpo.rewards import reward, reward_functions
from forewarn.training.recipe import Grpo
from forewarn.training.token_tree import TokenTree, tree_logits


class _ReseedEachEpoch(TrainerCallback):
    """TRL's sampler shuffles from one running generator, so a resumed run would repeat the first epoch."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        updates_per_epoch = self._sampler.num_samples // self._sampler.batch_size
        self._sampler.generator.manual_seed(args.seed + state.global_step // updates_per_epoch)


class AuditorGRPOTrainer(GRPOTrainer):
    """TRL's `prompt` is a row's number here: re-tokenising text could change the tokens, or forge some."""

    def __init__(self, form: Any, rows: list[dict[str, Any]], grpo: Grpo, **options: Any) -> None:
        self._form, self._rows, self._grpo, self._share_prompt = form, rows, grpo, grpo.share_prompt
        self._passes: list[dict[str, Any]] = []
        functions = reward_functions(grpo)
        weights, longest = grpo.reward_weights or [1.0] * len(functions), form.limits.answer
        if (penalised := longest - (grpo.length_penalty_from or longest)) > 0:
            functions, weights = [*functions, get_soft_overlong_punishment(longest, penalised)], [*weights, 1]
        options["args"].reward_weights = weights
        super().__init__(
            reward_funcs=functions,
            train_dataset=Dataset.from_dict({"prompt": [str(number) for number in range(len(rows))]}),
            processing_class=form.tokenizer,
            **options,
        )

    def _calculate_rewards(self, _: Any, prompts: list[str], texts: list[str], ids: list[list[int]]) -> Any:
        """A reward gets each prompt's text, and its row's fields as TRL's columns."""
        form, rows = self._form, [dict(self._rows[int(prompt)]) for prompt in prompts]
        for row, own in zip(rows, ids, strict=True):
            answer = form.parse(own[:-1], len(row["agents"])) if own[-1] in self.eos_token_ids else None
            paid = reward(answer, row["true_step"], row["agents"], form.name == "think", self._grpo.payoffs)
            row.update(answer=answer, built_in=paid)
        return super()._calculate_rewards(rows, [form.decode(row["ids"]) for row in rows], texts, ids)

    def _get_train_sampler(self, dataset: Dataset | None = None) -> Any:
        sampler = super()._get_train_sampler(dataset)
        self.add_callback(_ReseedEachEpoch(sampler))
        return sampler

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, Any]]:
        return [self._rows[int(prompt)]["ids"] for prompt in prompts], None, {}

    def _generate_single_turn(self, prompt_ids: list[list[int]], *args: Any, **kwargs: Any) -> Any:
        generate = super()._generate_single_turn
        if self.use_vllm:
            return generate(prompt_ids, *args, **kwargs)
        if not self._share_prompt:
            # By the context and not by these prompts, since sharded processes must make the same calls.
            size = samples_at_once(self._form.limits.context)
            batches = (prompt_ids[start : start + size] for start in range(0, len(prompt_ids), size))
            return [answer for batch in batches for answer in generate(batch, *args, **kwargs)[0]], None, None
        with (
            unwrap_model_for_generation(self.model_wrapped, self.accelerator) as model,
            self.accelerator.autocast(),
        ):
            count, limit, stop = self.num_generations, self.max_completion_length, self.eos_token_ids
            return (
                sample(model, prompt_ids[::count], count, limit, stop, self.temperature, self.top_p),
                None,
                None,
            )

    def _prepare_inputs(self, generation_batch: Any) -> dict[str, Any]:
        """One update's samples in their groups' order. TRL would shuffle them, parting shared prompts."""
        passes = self.args.gradient_accumulation_steps
        if not self._passes:
            # Seeded by the update, so that a resumed run draws what an unbroken one would.
            update = self.state.global_step * self.accelerator.num_processes + self.accelerator.process_index
            set_seed((self.args.seed + 7919 * update) % 2**32)
            scored = self._generate_and_score_completions(generation_batch)
            learns = self.accelerator.gather(scored["advantages"]).abs().max() > 1e-6
            self._metrics["train"]["nonzero_advantage"].append(float(learns))
            self._passes = split_tensor_dict(scored, passes)
        return self._passes.pop(0)

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if not self._share_prompt:
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, batch_size, *args, **kwargs
            )
        size = batch_size or len(input_ids)
        chunks = zip(input_ids.split(size), attention_mask.bool().split(size), strict=True)
        log_probs, entropies = zip(
            *(self._score(model, ids, mask, logits_to_keep) for ids, mask in chunks), strict=True
        )
        return torch.cat(log_probs), torch.cat(entropies), None

    def _score(
        self, model: Any, ids: torch.Tensor, real: torch.Tensor, width: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The last `width` columns are answers. Gives their tokens' log-probabilities and entropies."""
        tree, nodes = TokenTree(), []
        for row, kept in zip(ids, real, strict=True):
            prompt, answer = row[:-width][kept[:-width]], row[-width:][kept[-width:]]
            nodes += tree.add_answer(prompt.tolist(), answer.tolist())
        with self.accelerator.autocast():
            logits, rows = tree_logits(model, tree.tokens, tree.parents, nodes, ids.device)
        log_probs = (logits / self.temperature).log_softmax(-1)
        with torch.no_grad():
            entropies = -(log_probs.exp() * log_probs).sum(-1)
        answered, order = real[:, -width:], [rows[node] for node in nodes]
        blank = log_probs.new_zeros(answered.shape)
        return (
            blank.masked_scatter(answered, log_probs[order, ids[:, -width:][answered]]),
            blank.masked_scatter(answered, entropies[order]),
        )
