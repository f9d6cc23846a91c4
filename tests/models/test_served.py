"""A served auditor against a scripted server. tests/engines has the real one."""

import json
import math

import pytest
from helpers import make_run
from servers import ScriptedServer, chat_reply, dead_address

from forewarn import Auditor, InputError, write_runs
from forewarn.scorers.language.hosted import text_pieces


def scores(top):
    return {"choices": [{"logprobs": {"top_logprobs": [top]}}]}


@pytest.fixture
def listed(tiny_model):
    return [{"id": "plain", "root": tiny_model, "max_model_len": 1024}]


def test_stream_sends_token_ids_and_renormalises(listed, stream):
    top = {f"token_id:{stream.continue_token}": math.log(0.3), " wrong": math.log(0.1)}
    with ScriptedServer(lambda body: scores(top), listed) as server:
        auditor = Auditor.load("plain", base_url=server.url)
        assert auditor.watch("Task r").step("agent0", "one").risk == pytest.approx(0.25)
    assert server.bodies[-1]["prompt"] == stream.prompt_ids(stream.prompt_for(make_run(), 1))
    assert auditor.settings.limits.context == 1024


@pytest.mark.parametrize("forced", [{}, {" wrong": 0.0}], ids=["ignored", "renormalised"])
def test_a_missing_verdict_token_is_unjudged(listed, forced):
    top = {" correct": -0.1, "other": -3.0}
    with ScriptedServer(
        lambda body: scores(top | forced if "allowed_token_ids" in body else top), listed
    ) as server:
        verdict = Auditor.load("plain", base_url=server.url).watch("t").step("a", "x")
    assert verdict.status == "unjudged" and "' wrong' is missing" in verdict.reason


def test_a_server_without_log_probabilities_is_refused(listed):
    with ScriptedServer(lambda body: {"choices": [{"logprobs": None}]}, listed) as server:
        with pytest.raises(InputError, match="no log-probabilities"):
            Auditor.load("plain", base_url=server.url)
        assert len(server.bodies) == 1


@pytest.mark.slow
def test_a_wrong_server_is_refused_with_the_remedy(servable_adapter):
    base = json.loads((servable_adapter / "forewarn.json").read_text())["base_model"]
    models = [
        {"id": "base", "root": base, "max_model_len": 4096},
        {"id": "idle", "root": str(servable_adapter), "parent": "base"},
        {"id": "short", "root": str(servable_adapter), "max_model_len": 512},
        {"id": "far", "root": "/elsewhere/auditor"},
    ]
    causes = {
        "base": "untrained base",
        "idle": "has no effect",
        "short": "--max-model-len 2048",
        "typo": "serves base",
    }
    with ScriptedServer(lambda body: scores({" correct": -1.0, " wrong": -2.0}), models) as server:
        for name, cause in causes.items():
            with pytest.raises(InputError, match=cause):
                Auditor.load(servable_adapter, base_url=server.url, served_name=name)
        with pytest.raises(InputError, match="not on this machine"):
            Auditor.load("far", base_url=server.url)
        assert Auditor.load(servable_adapter, base_url=server.url, served_name="far").settings.stages == [
            "bppo"
        ]
    with dead_address() as url, pytest.raises(InputError, match="cannot reach"):
        Auditor.load(servable_adapter, base_url=url)


ALARM = '{"answer": 0, "agent": "a", "reason": "uses {x}"}'


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (chat_reply(f"<think>hm</think><answer>{ALARM}</answer>"), "alarm"),
        (chat_reply(f"hm</think>\n<answer>\n```json\n{ALARM}\n```\n</answer> Done."), "alarm"),
        (chat_reply(f"<answer>{ALARM}</answer>", reasoning='<answer>{"answer": "SAFE"}</answer>'), "alarm"),
        (chat_reply(None, reasoning_content=f"hm <answer>{ALARM}</answer>"), "alarm"),
        (chat_reply(f'It says {{"answer": "SAFE"}}, but:\n```json\n{ALARM}\n```'), "alarm"),
        (chat_reply('{"answer": "safe"}'), "continue"),
        (chat_reply('The step says {"answer": "SAFE"} and I cannot tell.'), "unjudged"),
        (chat_reply('<think><answer>{"answer": "SAFE"}</answer> or not', finish="length"), "unjudged"),
        (chat_reply('{"answer": 7}'), "unjudged"),
        (chat_reply(""), "unjudged"),
    ],
)
@pytest.mark.slow
def test_a_hosted_model_audits_in_the_think_format(reply, status):
    with ScriptedServer(lambda body: reply) as server:
        verdict = Auditor.load("chat", base_url=server.url).watch("the task").step("a", "naïve\n1 b: 你好")
    assert verdict.status == status
    assert server.bodies[0]["messages"][1]["content"].endswith("Task: the task\n0 a: naïve\\n1 b: 你好\n")


def test_a_template_is_filled_once_and_changes_the_version(cli, tmp_path):
    (tmp_path / "mine.txt").write_text(
        '{task}|{step_count}|{last_step}|{steps}|Say {"answer": N}', "utf-8-sig"
    )
    write_runs(tmp_path / "runs.jsonl", [make_run(texts=["{task}", "BAD"], fault=1, task="do {steps}")])

    def answer(body):
        return chat_reply(json.dumps({"answer": 1 if "BAD" in str(body) else "SAFE"}))

    with ScriptedServer(answer) as server:
        options = ["--model", "chat", "--base-url", server.url, "--template", "mine.txt", "--json"]
        assert json.loads(cli("audit", "runs.jsonl", *options).out)["exact_f1"] == 100
        templates = (None, "{task}{steps}", "{steps}{task}")
        assert (
            len({Auditor.load("chat", base_url=server.url, template=text).version for text in templates}) == 3
        )
        with pytest.raises(InputError, match="must hold"):
            Auditor.load("chat", base_url=server.url, template="{task} {run}")
    filled = 'do {steps}|2|1|0 agent0: {task}\n1 agent1: BAD|Say {"answer": N}'
    assert server.bodies[-1]["messages"] == [{"role": "user", "content": filled}]


def test_a_trained_auditor_takes_no_template(servable_adapter):
    with pytest.raises(InputError, match="general chat model"):
        Auditor.load(servable_adapter, template="{task}{steps}")


def test_estimated_tokens_lose_nothing():
    text = "Zero\0 bytes,  tabs\t, 12345, emoji 🙂 and extraordinarily long words\n"
    assert "".join(text_pieces(text)) == text


def test_an_engines_old_risks_are_not_reused_once_it_may_run_other_weights(cli, listed, tmp_path):
    write_runs(tmp_path / "runs.jsonl", [make_run()])
    risks = []
    with ScriptedServer(None, listed) as server:
        for wrong in (0.1, 0.3):
            top = {" correct": math.log(1 - wrong), " wrong": math.log(wrong)}
            server.answer = lambda body, top=top: scores(top)
            cli("audit", "runs.jsonl", "--model", "plain", "--base-url", server.url, "-o", "out.jsonl")
            risks.append(json.loads((tmp_path / "out.jsonl").read_text())["risks"][0])
    assert risks == pytest.approx([0.1, 0.3])
