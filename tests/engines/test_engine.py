import json
import re
import shutil

import pytest
from helpers import weights
from safetensors.torch import save_file

from forewarn import Auditor, InputError, write_runs
from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.models import ContextOverflow
from forewarn.models.chat import ChatModel
from forewarn.models.forms import as_pattern
from forewarn.models.loading import adapter_base
from forewarn.pipelines.export import export
from forewarn.router.debates import reply_schema

pytestmark = pytest.mark.slow

RUNS = simulate(practice_tasks(seed=7), 4)


@pytest.fixture(scope="module")
def url(engine, trained, tmp_path_factory):
    adapter, idle = tmp_path_factory.mktemp("exported"), tmp_path_factory.mktemp("idle")
    export(trained, adapter, adapter=True)
    shutil.copytree(adapter, idle, dirs_exist_ok=True)
    save_file(
        {name: value * 0 for name, value in weights(adapter).items()}, idle / "adapter_model.safetensors"
    )
    settings = {"model": adapter_base(trained), "options.served-model-name": "base", "options.max-loras": 2}
    with engine(**settings, adapters={"auditor": str(adapter), "idle": str(idle)}) as (address, _):
        yield address


def test_an_adapters_risks_equal_those_in_process(url, trained):
    served, local, base = (
        Auditor.load("auditor", base_url=url),
        Auditor.load(trained),
        Auditor.load("base", base_url=url),
    )
    gaps = [
        abs(there - here)
        for run in RUNS
        for there, here in zip(served.audit(run).risks, local.audit(run).risks, strict=True)
    ]
    print(f"adapter: the largest gap in {len(gaps)} risks is {max(gaps):.1e}")
    assert max(gaps) < 1e-3
    assert base.audit(RUNS[0]).risks != pytest.approx(local.audit(RUNS[0]).risks, abs=1e-2)
    assert served.model.usage.cached_tokens > 0


def test_an_alarms_text_equals_that_in_process(url, trained):
    def reply(auditor):
        form = auditor.format
        ids = [*form.prompt_ids(form.prompt_for(RUNS[1], 3)), form.alarm_token]
        return auditor.model.session().generate(ids, 8, lambda answer: answer[-1] == form.end_token)

    assert reply(Auditor.load("auditor", base_url=url)) == reply(Auditor.load(trained))


def test_a_token_outside_the_top_is_still_scored(url, trained):
    served, local = Auditor.load("auditor", base_url=url), Auditor.load(trained)
    ids = local.format.prompt_ids(local.format.prompt_for(RUNS[0], 2))
    (scores,) = local.model.session().logits(ids, [len(ids) - 1], range(900))
    best, worst = scores.index(max(scores)), scores.index(min(scores))
    ((high, low),) = served.model.logits(ids, [len(ids) - 1], [best, worst])
    assert high - low == pytest.approx(scores[best] - scores[worst], abs=1e-2)


def test_an_idle_adapter_and_an_overflow_are_detected(url):
    with pytest.raises(InputError, match="has no effect"):
        Auditor.load("idle", base_url=url)
    with pytest.raises(ContextOverflow):
        Auditor.load("auditor", base_url=url).model.logits([5] * 3000, [2999], [5, 6])


def test_an_engine_with_other_weights_than_the_folders_is_refused(url, trained, tmp_path, caplog):
    Auditor.load(trained, base_url=url, served_name="auditor")
    assert not caplog.records
    export(trained, tmp_path, adapter=True)
    retrained = {name: value * (-3 if "lora_B" in name else 1) for name, value in weights(tmp_path).items()}
    save_file(retrained, tmp_path / "adapter_model.safetensors")
    with pytest.raises(InputError, match="does not have the weights"):
        Auditor.load(tmp_path, base_url=url, served_name="auditor")


def test_the_chat_route_serves_a_general_model(url):
    auditor = Auditor.load("base", "think", base_url=url, max_answer_tokens=8)
    verdict = auditor.watch("Add 2 and 3.").step("solver", "6")
    assert verdict.status == "unjudged" and 0 < auditor.model.usage.generated_tokens <= 8


def test_a_forms_pattern_keeps_even_an_untrained_model_to_it(url):
    pattern = as_pattern(reply_schema({1, 12}, sufficient={"type": "boolean"}))
    model = ChatModel("base", url, options={"structured_outputs": {"regex": pattern}})
    assert re.fullmatch(pattern, model.read("How risky is it?", 100, str))


def test_bench_starts_cold_each_time(url, cli, tmp_path):
    write_runs(tmp_path / "runs.jsonl", [RUNS[0].model_copy(update={"steps": RUNS[0].steps[:3]})])
    first, second = (
        json.loads(
            cli(
                "speed", "audit", "--model", "auditor", "--base-url", url, "--runs", "runs.jsonl", "--json"
            ).out
        )
        for _ in range(2)
    )
    for side in ("forewarn", "baseline"):
        assert first[side]["uncached_tokens"] == second[side]["uncached_tokens"]
    # One of the three steps is a tool's result, which neither side judges.
    assert RUNS[0].input_steps()[:3].count(True) == 1
    assert first["baseline"]["generated_tokens"] == 2 * 128 and first["notes"] == []
