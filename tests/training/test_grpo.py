import math
import random
from collections import Counter

import pytest
import torch
from helpers import largest_difference, make_run, weights
from trl import GRPOConfig

from forewarn.models.loading import load_model
from forewarn.scorers.language.answers import CONTINUE, Answer
from forewarn.training.bppo.train import train_bppo
from forewarn.training.grpo import train as grpo
from forewarn.training.grpo.rewards import grpo_rows, reward, steps_shown
from forewarn.training.grpo.trainer import AuditorGRPOTrainer
from forewarn.training.recipe import Payoffs
from forewarn.training.run_folder import read_metrics
from forewarn.training.stage import prepare

pytestmark = pytest.mark.slow


def alarm(step=1, agent="coder", reason="coder used the wrong limit"):
    return Answer(step=step, agent=agent, reason=reason)


@pytest.mark.parametrize(
    ("answer", "truth", "axes"),
    [
        (None, 1, (-0.5, 0, 0)),
        (alarm(reason="coder erred"), 1, (-0.5, 0, 0)),
        (alarm(reason="coder " * 40), 1, (-0.5, 0, 0)),
        (alarm(reason="the encoder looks wrong"), 1, (-0.5, 0, 0)),
        (CONTINUE, -1, (0, 1, 0)),
        (CONTINUE, 1, (0, -1, 0)),
        (alarm(), -1, (0, -1, 0)),
        (alarm(), 1, (0, 0.7, 0.3)),
        (alarm(0, "lead", "Step 0 has the wrong limit"), 1, (0, 0.7 * math.exp(-0.5), 0.15)),
    ],
)
def test_the_reward_table(answer, truth, axes):
    assert reward(answer, truth, ["lead", "coder"], False, Payoffs()) == pytest.approx(axes)


def test_only_think_must_ground_its_reasoning():
    assert reward(Answer(step=-1, reasoning="Looks fine."), -1, ["lead"], True, Payoffs()) == (-0.3, 0, 0)
    assert reward(Answer(step=-1, reasoning="Step 0 is fine."), -1, ["lead"], True, Payoffs()) == (0, 1, 0)


def test_where_prompts_end(stream):
    draw, failed, safe = random.Random(0), make_run(texts=["x"] * 9, fault=3), make_run(texts=["x"] * 9)
    ends = Counter(min(steps_shown(failed, "stream", [3], draw), 5) for _ in range(2000))
    assert [ends[shown] / 2000 for shown in (3, 4, 5)] == pytest.approx([0.375, 0.375, 0.25], abs=0.04)
    assert steps_shown(failed, "think", [3], draw) == 9
    cuts = Counter(steps_shown(safe, "think", [3], draw) for _ in range(2000))
    assert cuts.keys() == {4, 9} and cuts[4] == pytest.approx(1000, abs=80)
    for row in grpo_rows(stream, [failed.model_copy(update={"id": str(n)}) for n in range(20)], 0, Counter()):
        assert row["true_step"] == (3 if len(row["agents"]) > 3 else -1)


def test_sharing_the_prompt_gives_stock_trls_loss_and_gradients(recipe, talking_model, tmp_path):
    job = prepare(
        recipe("lora=null", "grpo.temperature=0.8", "grpo.kl=0.5"), "grpo", str(talking_model), tmp_path
    )
    rows = grpo.prompt_rows(job)
    trainer = grpo.build_trainer(job, rows)
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    torch.manual_seed(0)
    # Every prompt, because which of them get mixed rewards depends on the processor's rounding.
    prompts = [{"prompt": str(number)} for number in range(len(rows)) for _ in range(4)]
    batch = trainer._generate_and_score_completions(prompts)
    assert batch["advantages"].abs().max() > 0
    for weight in trainer.model.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    results = []
    for trainer._share_prompt in (True, False):
        trainer.model.zero_grad()
        loss = trainer.compute_loss(trainer.model, batch)
        loss.backward()
        results.append([loss, *(weight.grad.clone() for weight in trainer.model.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def distance_from_reference(model, batch):
    """Over every sampled token, because two models may both be certain of any one."""
    gaps = []
    for row, used in enumerate(batch["ref_per_token_logps"]):
        prompt, answer = (
            batch[f"{part}_ids"][row][batch[f"{part}_mask"][row].bool()] for part in ("prompt", "completion")
        )
        logits = model(torch.cat([prompt, answer])[None]).logits[0, len(prompt) - 1 : -1]
        own = logits.log_softmax(-1).gather(1, answer[:, None])[:, 0]
        gaps.append((own - used[: len(answer)]).abs().max().item())
    return max(gaps)


@pytest.mark.parametrize("first", ["lora.rank=8", "lora=null"])
@pytest.mark.parametrize("second", ["lora.rank=8", "lora=null"])
def test_the_anchor_is_stage_one_even_after_a_resume(
    recipe, talking_model, tmp_path, monkeypatch, first, second
):
    stage_one = train_bppo(recipe(f"model={talking_model}", first), tmp_path / "one")
    # Few prompts get mixed rewards, and smaller updates can miss them all and learn nothing.
    updates = ("grpo.batch_size=9", "grpo.max_steps=4", "grpo.save_every=2")
    settings = recipe(second, f"grpo.start={stage_one}", *updates)
    anchor, base = (load_model(str(folder), torch.float32) for folder in (stage_one, talking_model))
    distances, generate = [], AuditorGRPOTrainer._generate_and_score_completions

    def spy(trainer, inputs):
        if len(distances) == 3 and trainer.state.global_step == 3:
            raise KeyboardInterrupt
        batch = generate(trainer, inputs)
        distances.append([distance_from_reference(model, batch) for model in (anchor, base)])
        return batch

    monkeypatch.setattr(AuditorGRPOTrainer, "_generate_and_score_completions", spy)
    with pytest.raises(KeyboardInterrupt):
        grpo.train_grpo(settings, tmp_path / "two")
    trained = grpo.train_grpo(settings, tmp_path / "two", resume=True)
    from_anchor, from_base = zip(*distances, strict=True)
    assert len(distances) == 5 and max(from_anchor) < 1e-4 < max(from_base[3:]) / 10
    logged = read_metrics(trained)[:-1]
    assert [row["step"] for row in logged] == [1, 2, 3, 4]
    assert logged[0]["kl"] < 1e-8 < logged[-1]["kl"] and any(row["nonzero_advantage"] for row in logged)
    assert all(f"rewards/{axis}/mean" in logged[0] for axis in ("format", "step", "agent"))
    if first == second:
        assert largest_difference(weights(trained), weights(stage_one)) > 1e-4


def test_vllm_rollouts_are_a_switch_that_sends_token_ids(recipe, talking_model, tmp_path, monkeypatch):
    received = []

    class Engine:
        def __init__(self, **options):
            received.append(options["mode"])

        def sync_weights(self):
            pass

        def generate(self, prompts, **_):
            received.append(prompts)
            return prompts, [[5, 6]] * len(prompts), [[[-1.0], [-1.0]]] * len(prompts), None, None

    monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", Engine)
    job = prepare(recipe("grpo.vllm=colocate"), "grpo", str(talking_model), tmp_path)
    assert GRPOConfig(**grpo.grpo_arguments(job)).use_vllm
    rows = grpo.prompt_rows(job)
    grpo.build_trainer(job, rows).train()
    assert received[0] == "colocate" and len(received) == 3
    assert all(prompt in [row["ids"] for row in rows] for prompt in received[1])
