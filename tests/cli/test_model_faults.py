"""Commands that call a model, when it is slow, busy, broken, silent or cut short."""

import time

import pytest
from servers import chat_reply

from forewarn.models import client

KEY = "a-key-of-no-known-shape"
CHAT, EMBED = "--model chat --base-url URL --timeout WAIT", "--embedding-model words --embedding-url URL"
CHECKER = "--checker chat --checker-url URL --timeout WAIT"
COMMANDS = {
    "filter": f"data filter in.jsonl {CHAT}",
    "inject": f"data inject in.jsonl --kind model_written {CHAT}",
    "label": f"data label failed.jsonl {CHAT}",
    "debates": "data debates --config router.yaml --scenes scenes.jsonl timeout=WAIT",
    "audit": f"audit failed.jsonl {CHAT}",
    "eval auditor": f"eval auditor failed.jsonl {CHAT}",
    "mine": f"indicators mine failed.jsonl {CHAT} {EMBED}",
    "rectify": f"rectify tasks.jsonl {CHAT} --turns 2",
    "eval rectifier": f"eval rectifier --limit 1 --arm general_check {CHECKER} {EMBED}",
    "debug": "debug failed.jsonl --adviser chat --adviser-url URL --timeout WAIT",
    "eval debugger": "eval debugger --limit 1 --adviser chat --adviser-url URL --timeout WAIT",
    "route": "route scenes.jsonl --config router.yaml timeout=WAIT",
    "eval router": "eval router --config router.yaml --scenes scenes.jsonl timeout=WAIT",
}
FAULTS = {
    "slow": lambda: time.sleep(2) or chat_reply("late"),
    "429": lambda: (429, {"error": {"message": f"slow down, {KEY}"}}),
    "500": lambda: (500, {"error": {"message": f"no such key as {KEY}"}}),
    "empty": lambda: chat_reply(""),
    "cut": lambda: chat_reply('{"risk": "Low", "flag": false, "step": 1, "reason": "because', "length"),
}


# The status and words of each command when every reply is empty, and when every one is cut.
UNREADABLE = {
    "filter": [(0, "0 safe runs")] * 2,
    "inject": [(0, "safe runs that gave no fault: 4")] * 2,
    "label": [(0, '"labelled": 0'), (2, "raise --max-answer-tokens")],
    "debates": [(2, "could not be read"), (2, "was cut at")],
    "audit": [(0, "1 unjudged"), (2, "raise --max-answer-tokens")],
    "eval auditor": [(0, "1 unjudged"), (2, "raise --max-answer-tokens")],
    "mine": [(0, "left for the next time")] * 2,
    "rectify": [(2, "could not be read"), (2, "was cut at")],
    "eval rectifier": [(2, "could not be read"), (2, "was cut at")],
    "debug": [(0, "No answer on a hypothesis")] * 2,
    "eval debugger": [(0, "No answer on a hypothesis")] * 2,
    "route": [(2, "its answer was empty"), (0, "answer_cut")],
    "eval router": [(2, "the judge failed in every round")] * 2,
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.slow
def test_each_fault_is_named_and_none_sticks(cli, inputs, models, tmp_path, monkeypatch, command):
    monkeypatch.setenv(client.MODEL_KEY_VARIABLE, KEY)
    monkeypatch.setattr(client, "_LONGEST_PAUSE", 0)
    inputs(1)
    sound, outages = models.answer, [(2, "no reply in 0.1 seconds"), (2, "answered 429"), (2, "answered 500")]
    # No fault is saved, so each of the later ones shows only if the command asks again.
    for (name, fault), (code, words) in zip(FAULTS.items(), outages + UNREADABLE[command], strict=True):
        models.answer = lambda body, fault=fault: sound(body) if "input" in body else fault()
        models.bodies.clear()
        line = COMMANDS[command].replace("URL", models.url).replace("WAIT", "0.1" if name == "slow" else "60")
        said = "".join(cli(*line.split(), code=code))
        assert words in said and KEY not in said, (name, said)
        assert name == "slow" or any("messages" in body for body in models.bodies), name
    assert set(models.keys) == {f"Bearer {KEY}"}
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
