from collections import Counter

import pytest
import torch
from datasets import Dataset
from helpers import make_run
from trl import DPOConfig, DPOTrainer

from forewarn.labelling.pairs import boundary_pairs
from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.models.loading import load_model
from forewarn.scorers.language.prompts import Limits
from forewarn.scorers.language.stream import StreamFormat
from forewarn.training.bppo.packing import Lessons, pack_tasks
from forewarn.training.bppo.train import stock_row
from forewarn.training.bppo.trainer import PackedDPOTrainer
from forewarn.training.policy import with_lora
from forewarn.training.recipe import Bppo, Lora

pytestmark = pytest.mark.slow
ON_TIME = Lessons(Bppo(late_share=0))


def path_to(row, node):
    return [] if node < 0 else [*path_to(row, row["parents"][node]), row["tokens"][node]]


@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize("checkpointing", [True, False])
def test_the_pair_loss_and_its_gradients_equal_stock_trl(tiny_model, stream, tmp_path, lora, checkpointing):
    runs = [
        make_run("safe", task="t"),
        make_run("first", ["uno"], 0, task="t"),
        make_run("last", ["one", "two", "3"], 2, task="t"),
    ]
    pairs = [pair for run in runs for pair in boundary_pairs(run, "stream")]

    def loss_and_gradients(build):
        torch.manual_seed(0)
        model = load_model(tiny_model, torch.float32)
        arguments = DPOConfig(tmp_path, use_cpu=True, bf16=False, per_device_train_batch_size=1, beta=0.3)
        trainer = build(
            model=with_lora(model, Lora()) if lora else model,
            args=arguments,
            processing_class=stream.tokenizer,
        )
        trained = {name: weight for name, weight in trainer.model.named_parameters() if weight.requires_grad}
        torch.manual_seed(1)
        for weight in trained.values():
            weight.data += (0.3 if lora else 0.1) * torch.randn_like(weight)
        trainer.model.train()
        if checkpointing:
            trainer.model.activation_checkpointing_enable()
        batch = stock_rows if type(trainer) is DPOTrainer else list(trainer.train_dataset)
        loss = trainer.compute_loss(trainer.model, trainer.data_collator(batch))
        loss.backward()
        return loss.item(), {name: weight.grad for name, weight in trained.items()}

    stock_rows = [stock_row(stream, pair) for pair in pairs]
    placeholder = Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}])
    rows = pack_tasks(stream, runs, pairs, ON_TIME, Counter())
    only_pairs = {"pairs": 1, "text": 0, "verdicts": 0, "divergences": 0}
    verdicts = (stream.continue_token, stream.alarm_token)
    stock, stock_gradients = loss_and_gradients(
        lambda **options: DPOTrainer(train_dataset=placeholder, **options)
    )
    packed, gradients = loss_and_gradients(
        lambda **options: PackedDPOTrainer(rows, only_pairs, verdicts, **options)
    )
    assert len(rows) == 1 and abs(stock - torch.tensor(2.0).log()) > 1e-3
    assert packed == pytest.approx(stock, abs=1e-5)
    torch.testing.assert_close(gradients, stock_gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("context", [2048, 220])
def test_every_agents_step_up_to_the_fault_is_taught_on_the_tokens_that_inference_reads(tokenizer, context):
    form = StreamFormat(tokenizer, Limits(context=context, answer=24))
    runs = simulate(practice_tasks(0), 8, faults=4)
    pairs = [pair for run in runs for pair in boundary_pairs(run, "stream")]
    counts = Counter()
    rows = pack_tasks(form, runs, pairs, Lessons(Bppo(late_share=0.5)), counts)
    taught = {(tuple(path_to(row, node)), token) for row in rows for node, token in row["verdicts"]}
    expected = {
        (
            tuple(form.prompt_ids(form.prompt_for(run, step + 1))),
            form.alarm_token if step == run.fault_step else form.continue_token,
        )
        for run in runs
        for step in range(len(run.steps) if run.succeeded else run.fault_step + 1)
        if not run.input_steps()[step]
    }
    assert taught == expected
    assert sum(len(row["pairs"]) for row in rows) == len(pairs)
    assert bool(counts["runs with text cut or steps left out"]) == (context == 220)
    assert (len(rows) == 8) == (context == 2048)


def test_a_twin_costs_only_its_own_tokens_and_marks_where_it_departs(stream):
    safe, twin = (
        make_run("a", ["one", "pay 200 now"], task="t"),
        make_run("b", ["one", "pay 300 now"], 1, task="t"),
    )
    twin.label.origin = "injected"
    (alone,), (both,) = (pack_tasks(stream, runs, [], ON_TIME, Counter()) for runs in ([safe], [safe, twin]))
    assert len(both["tokens"]) - len(alone["tokens"]) == len(stream.encode("300 now\n"))
    marked = {stream.decode(path_to(both, node))[-5:]: token for node, token in both["divergences"]}
    assert marked == {"pay 3": stream.alarm_token, "pay 2": stream.continue_token}


def test_a_late_alarm_is_taught_to_name_the_earlier_step(stream):
    run = make_run(fault=1)
    (row,) = pack_tasks(stream, [run], boundary_pairs(run, "stream"), Lessons(Bppo(late_share=1)), Counter())
    last_node, _ = row["text"][-1]
    assert stream.decode(path_to(row, last_node)).endswith(
        "three\n wrong 1|agent1|Step 1 goes wrong: a wrong number"
    )


def test_a_trail_judges_later_tokens_of_a_faulty_step_and_of_its_twin(stream):
    from forewarn import Step
    from forewarn.training.bppo.packing import Pack

    start = stream.start("Add 2 and 3.")
    faulty, sound = (
        stream.extend(start, Step(agent="a", content=f"It is {n}, " + "and so " * 30)) for n in (6, 5)
    )
    plain, trailed = Pack(stream), Pack(stream)
    plain.add_divergence(faulty, sound)
    trailed.add_divergence(faulty, sound, trail=4)
    assert [token for _, token in trailed.divergences] == [stream.alarm_token] * 5 + [
        stream.continue_token
    ] * 5
    assert plain.divergences == trailed.divergences[::5]
    wrong, right = (set(trailed.tree.add(stream.prompt_ids(prompt))) for prompt in (faulty, sound))
    assert all(
        node in (wrong - right if token == stream.alarm_token else right - wrong)
        for node, token in trailed.divergences
    )
