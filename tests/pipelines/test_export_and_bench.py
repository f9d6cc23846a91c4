import json
import shlex

import pytest
from helpers import make_run, weights

from forewarn import Auditor, Run, Step, write_runs
from forewarn.auditor.folder import Settings
from forewarn.evaluation.speed import bench
from forewarn.models.local import LocalModel

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["--merged", "--adapter"])
def test_an_export_is_the_same_auditor(cli, servable_adapter, tmp_path, kind):
    command = shlex.split(cli("export", "--model", servable_adapter, "-o", "my model", kind).out)
    out, run = tmp_path / "my model", make_run()
    exported, original = Auditor.load(out), Auditor.load(servable_adapter)
    assert exported.audit(run).risks == pytest.approx(original.audit(run).risks, abs=1e-6)
    assert exported.settings == original.settings and "Forewarn auditor" in (out / "README.md").read_text()
    assert any("lora" in name for name in weights(out)) == (kind == "--adapter")
    assert (f"auditor={out}" if kind == "--adapter" else str(out)) in command
    assert f"--dtype {'bfloat16' if kind == '--adapter' else 'float32'} --block-size 32" in " ".join(command)
    assert "already in use" in cli("export", "--model", servable_adapter, "-o", out, code=2).err


def test_export_refuses_what_it_cannot_do(cli, tiny_model, talking_model, tmp_path):
    assert "not an auditor" in cli("export", "--model", tiny_model, "-o", "a", code=2).err
    assert "no adapter" in cli("export", "--model", talking_model, "-o", "a", "--adapter", code=2).err
    assert list(tmp_path.iterdir()) == []


def test_bench_walks_every_step_on_both_sides_from_cold(cli, tiny_model, stream, tmp_path):
    runs = [make_run(name, task="the same task") for name in "ab"]
    write_runs(tmp_path / "runs.jsonl", [*runs, make_run("short", ["one"])])
    options = ["speed", "audit", "--model", tiny_model, "--runs", "runs.jsonl", "--min-steps", 2]
    result = json.loads(cli(*options, "--json").out)
    ours, baseline = result["forewarn"], result["baseline"]
    assert ours["uncached_tokens"] == 2 * len(stream.prompt_ids(stream.prompt_for(runs[0], 3)))
    assert (ours["generated_tokens"], baseline["generated_tokens"], result["one_pass_ratio"]) == (
        6,
        6 * 128,
        1,
    )
    assert (ours["count"], baseline["count"], result["explaining"]["count"]) == (6, 6, 2)
    tokens = [side["uncached_tokens"] + side["generated_tokens"] for side in (baseline, ours)]
    assert result["token_ratio"] == round(tokens[0] / tokens[1], 2)
    grown = json.loads(cli(*options, "--growth", "--json").out)
    assert (grown["short"]["count"], grown["long"]["count"]) == (3, 30)
    stateless = json.loads(cli(*options, "--growth", "--stateless", "--json").out)
    assert stateless["long"]["uncached_tokens"] == grown["long"]["uncached_tokens"]
    assert "time ratio" in cli(*options, "--growth").out
    assert "none of the 3 runs" in cli(*options, "--max-steps", 2, code=2).err
    write_runs(
        tmp_path / "runs.jsonl", [Run(id="r", task="Hi", steps=[Step(agent="user", content="Hi")] * 2)]
    )
    assert "an agent's step" in cli(*options, code=2).err


@pytest.mark.parametrize("stateless", [False, True])
@pytest.mark.parametrize("explains", [False, True])
def test_bench_reads_what_a_live_audit_reads(tiny_model, stateless, explains):
    auditor = Auditor(LocalModel.load(tiny_model), Settings(evidence=True, explains=explains, threshold=1))
    steps = [
        Step(agent="clerk", tool_calls=[{"name": "delete_order", "arguments": {"order_id": "W48213"}}]),
        Step(agent="delete_order", content="Done."),
    ]
    run = Run(id="r", task="Cancel my order.", steps=steps)
    watch = auditor.watch(run.task)
    call, _ = map(watch.add, steps)
    live = auditor.model.usage
    assert call.evidence and live.generated_tokens == 1

    result = bench(auditor, [run], stateless)
    ours = result["forewarn"]
    assert (ours["uncached_tokens"], ours["generated_tokens"]) == (live.uncached_tokens, 1)
    assert ours["count"] == result["baseline"]["count"] == result["steps"] == 1
    assert result["one_pass_ratio"] == 1 and bool(result["explaining"]) == explains
