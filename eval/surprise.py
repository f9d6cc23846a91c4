"""A rival ranking of a failed run's steps, from one pass of an untrained language model.

The steps that surprise it are symptoms, and the earlier steps that those attend to may be their cause.
The idea is MASPrism's (arXiv 2605.07509), which takes two passes.
"""

from typing import Any

import torch

from forewarn.models.loading import load_model, load_tokenizer
from forewarn.runs import Run

_TOKENS, _TASK_TOKENS, _STEP_TOKENS = 1536, 96, 96
_SYMPTOM_SHARE, _LAYER_SHARE = 0.5, 0.2


class Surprise:
    def __init__(self, name: str) -> None:
        self._tokenizer, self._model = load_tokenizer(name), load_model(name, torch.float32).eval()
        self._model.set_attn_implementation("eager")
        self._attention = list[torch.Tensor]()
        layers = self._model.model.layers
        for layer in layers[-max(1, round(_LAYER_SHARE * len(layers))) :]:
            layer.self_attn.register_forward_hook(self._keep)

    def _keep(self, _: Any, __: Any, output: Any) -> None:
        self._attention.append(output[1][0].mean(0))

    def _ids(self, text: str, most: int) -> list[int]:
        """Its head and its tail."""
        ends = text[: 20 * most] + text[20 * most :][-20 * most :]
        ids: list[int] = self._tokenizer.encode(ends, add_special_tokens=False)
        return ids if len(ids) <= most else ids[: most - most // 4] + ids[len(ids) - most // 4 :]

    @torch.no_grad()
    def __call__(self, run: Run) -> dict[str, list[int]]:
        ids, spans = self._ids(f"Task: {run.task}", _TASK_TOKENS), dict[int, slice]()
        most = max(8, min(_STEP_TOKENS, _TOKENS // len(run.steps)))
        for number, (said, is_input) in enumerate(zip(run.steps, run.input_steps(), strict=True)):
            ids += self._ids(f"\n{said.agent}:", 8)
            start = len(ids)
            ids += self._ids(f" {said.as_text()}", most)
            spans |= {} if is_input else {number: slice(start, len(ids))}
        tokens = torch.tensor([ids])
        logits = self._model(input_ids=tokens, use_cache=False).logits[0]
        losses = torch.nn.functional.cross_entropy(logits, tokens[0].roll(-1), reduction="none").roll(1)
        attention, self._attention = torch.stack(self._attention).mean(0), []
        surprise = {step: float(losses[span].mean()) for step, span in spans.items()}
        surprising = sorted(surprise, key=lambda step: -surprise[step])
        blame = dict.fromkeys(spans, 0.0)
        for symptom in surprising[: max(1, round(_SYMPTOM_SHARE * len(spans)))]:
            rows = attention[spans[symptom]]
            paid = {
                step: float(rows[:, span].sum(1).mean()) for step, span in spans.items() if step < symptom
            }
            for step, amount in paid.items():
                # Against an even spread, and more so if the source is the more surprising of the two.
                weight = 1 + max(0, surprise[step] - surprise[symptom])
                blame[step] += weight * amount * len(paid) / sum(paid.values())
        return {
            "surprise": surprising,
            "attention": sorted(blame, key=lambda step: (-blame[step], -surprise[step])),
        }
