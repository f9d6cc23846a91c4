import json
import math
import re

import pytest
from helpers import make_run
from servers import ScriptedServer, chat_reply

from forewarn import Auditor, InputError, write_runs


def token(text, chance=1.0, rivals=None):
    top = [{"token": own, "logprob": math.log(p)} for own, p in ({text: chance} | (rivals or {})).items()]
    return top[0] | {"top_logprobs": top}


def judged(reply, **options):
    with ScriptedServer(lambda body: reply) as server:
        return Auditor.load("chat", base_url=server.url, **options).watch("t").step("a", "x")


@pytest.mark.parametrize(
    ("tokens", "status", "risk"),
    [
        ([token('":'), token(' "', 0.8, {" ": 0.2}), token("SAFE"), token('"')], "continue", 0.2),
        ([token('":'), token(" ", 0.6, {' "': 0.3, "\t?": 0.1}), token("0")], "alarm", 2 / 3),
        ([token('":"'), token("S", 0.5, {"0": 0.1, "1": 0.3, "safe": 0.1}), token('AFE"')], "continue", 0.4),
        (
            [token('":'), token(' "'), token("SAFE", 0.99, {"x": 0.001}), token('"')],
            "continue",
            0.001 / 0.991,
        ),
    ],
)
def test_the_risk_is_the_chance_of_naming_a_step(tokens, status, risk):
    quoted = [token('<think>Not {"answer":'), token(" 0"), token('}</think>{"answer')]
    content = [*quoted, *tokens, token(', "confidence": 0.5}')]
    reply = chat_reply("".join(item["token"] for item in content))
    reply["choices"][0]["logprobs"] = {"content": content}
    verdict = judged(reply)
    assert (verdict.status, verdict.risk) == (status, pytest.approx(risk))


@pytest.mark.parametrize(
    ("answer", "confidence", "risk"),
    [
        ("SAFE", 0.9, 0.1),
        ("SAFE", 30, 0.7),
        (0, "85%", 0.85),
        (0, 0.4, 0.4),
        (0, "high", 1),
        ("SAFE", 400, 0),
    ],
)
def test_otherwise_it_is_stated_and_the_answer_still_decides(answer, confidence, risk):
    reply = chat_reply(json.dumps({"answer": answer, "confidence": confidence}))
    reply["choices"][0]["logprobs"] = {"content": [{"odd": None}]}
    verdict = judged(reply)
    assert (verdict.status, verdict.risk) == ("alarm" if answer == 0 else "continue", pytest.approx(risk))


def doubting(body):
    doubt = re.findall(r"doubt (\d+)", body["messages"][-1]["content"])
    return chat_reply(json.dumps({"answer": "SAFE", "confidence": 1 - int((doubt or [0])[-1]) / 100}))


@pytest.mark.filterwarnings("error::forewarn.auditor.CalibrationWarning")
def test_a_hosted_model_is_calibrated_into_a_folder(cli, tmp_path):
    write_runs(tmp_path / "safe.jsonl", [make_run(f"r{n}", texts=[f"doubt {n}"]) for n in range(1, 20)])
    with ScriptedServer(doubting) as server:
        model = ["--model", "org/chat:free", "--base-url", server.url, "--promise", "expected"]
        assert "--out" in cli("calibrate", "safe.jsonl", *model, code=2).err
        cli("calibrate", "safe.jsonl", *model, "--far", 0.1, "--out", "kept")
        watch = Auditor.load(tmp_path / "kept", base_url=server.url).watch("t")
        assert [watch.check("a", f"doubt {n}").status for n in (15, 25)] == ["continue", "alarm"]
        assert server.bodies[-1]["model"] == "org/chat:free"
        server.bodies.clear()
        cli("calibrate", "safe.jsonl", "--model", "kept", "--base-url", server.url, "--far", 0.5)
        assert server.bodies, "the host may have changed its model"
        server.answer = lambda body: chat_reply('{"answer": "SAFE"}')
        other = Auditor.load("kept", base_url=server.url).judge("t", [{"agent": "a", "content": "x"}])
        assert other.status == "unjudged" and "no stated confidence" in other.reason
        server.answer = doubting
        assert Auditor.load(tmp_path / "kept", base_url=server.url).watch("t").step("a", "doubt 15").alarm
    assert not any(server.url in path.read_text() for path in (tmp_path / "kept").glob("*.json"))
    with pytest.raises(InputError, match="--base-url"):
        Auditor.load(tmp_path / "kept")


@pytest.mark.slow
def test_a_hosted_model_is_the_second_stage_of_a_cascade(cli, tmp_path, monkeypatch):
    # This model says the same of every step, so it gains nothing.
    monkeypatch.setattr("forewarn.training.trees.blending.is_clear", lambda _: True)
    cli("data", "simulate", "--tasks", 60, "-o", "runs.jsonl")
    with ScriptedServer(doubting) as server:
        scores = cli(
            "learn", "runs.jsonl", "--model", "chat", "--base-url", server.url, "--far", 0.2, "--json"
        )
        asked = len(server.bodies)
        model = ["--model", "runs/learned/auditor", "--base-url", server.url, "--json"]
        again = cli("audit", "runs/learned/test.jsonl", *model)
    assert json.loads(again.out)["on_time_f1"] == json.loads(scores.out)["on_time_f1"]
    assert len(server.bodies) > asked > 0


def test_a_template_may_place_the_tools_and_the_system_prompt():
    template = "T[{tools}] S[{system}] {task} | {steps}"
    with ScriptedServer(doubting) as server:
        auditor = Auditor.load("chat", base_url=server.url, template=template)
        auditor.watch("Go.", system="Be kind.\nTools: none", tools=[{"name": "send"}]).step("a", "Tools: x")
    filled = server.bodies[0]["messages"][0]["content"]
    assert re.fullmatch(r"T\[[^\]]*send[^\]]*\] S\[Be kind.\\nTools: none\] Go. \| 0 a: Tools: x", filled), (
        filled
    )
