"""LiteLLM's guardrail API. tests/gateways has a real LiteLLM call it."""

import pytest
from fastapi.testclient import TestClient
from helpers import KeywordAuditor
from stand_in import RIGHT, TASK, WRONG

from forewarn.live.handling import NOTICE
from forewarn.service.admission import Policy
from forewarn.service.app import create_app


@pytest.fixture
def auditor():
    return KeywordAuditor()


@pytest.fixture
def ask(auditor):
    client = TestClient(create_app(auditor, Policy(api_key="key")), headers={"x-api-key": "key"})

    def asked(kind, name, note="", **more):
        calls = [
            {
                "id": "1",
                "type": "function",
                "function": {"name": "delete_note", "arguments": f'{{"note": "{note}"}}'},
            }
        ]
        said = (
            {"structured_messages": [{"role": "user", "content": f"{TASK} {name}"}]}
            if kind == "request"
            else {}
        )
        body = {"input_type": kind, "litellm_call_id": name, "tool_calls": calls, **said}
        return client.post(
            "/beta/litellm_basic_guardrail_api", json=body | {"additional_provider_specific_params": more}
        )

    return asked


def test_a_reply_is_judged_with_the_history_of_its_own_call(ask, auditor):
    assert [ask("request", name).json() for name in "ab"] == [{"action": "NONE"}] * 2
    assert ask("response", "a", RIGHT).json() == {"action": "NONE"}
    assert ask("response", "b", WRONG).json() == {"action": "BLOCKED", "blocked_reason": NOTICE}
    assert [task for task, _ in auditor.shown] == [f"{TASK} a", f"{TASK} b"]


def test_the_config_chooses_to_observe_or_to_block_what_is_unjudged(ask, caplog):
    ask("request", "a")
    assert (
        ask("response", "a", WRONG, on_alarm="log").json() == {"action": "NONE"}
        and "a bad value" in caplog.text
    )
    assert ask("response", "unseen", WRONG).json() == {"action": "NONE"} and "pre_call" in caplog.text
    assert ask("response", "unseen", RIGHT, on_unjudged="block").json()["action"] == "BLOCKED"
    assert ask("response", "a", WRONG, on_alarm="stop").status_code == 422


def test_a_history_that_litellm_stripped_or_the_client_cut_is_no_evidence(auditor, caplog):
    client = TestClient(create_app(auditor), base_url="http://localhost")
    task, call = {"role": "user", "content": TASK}, {"id": "call_" + "x" * 20, "function": {"name": "list"}}
    calling = {"role": "assistant", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": call["id"], "content": RIGHT}

    def action(*said, **reply):
        for kind, fields in (("request", {"structured_messages": said}), ("response", reply)):
            body = {"input_type": kind, "litellm_call_id": "a"} | fields
            answer = client.post("/beta/litellm_basic_guardrail_api", json=body).json()
        return answer["action"]

    assert action(task, tool_calls=[call]) == "NONE"
    assert action(task, calling, texts=[WRONG]) == "NONE" and "skip_tool_message" in caplog.text
    assert action(result, texts=[WRONG]) == "NONE" and "a result without its call" in caplog.text
    assert action(calling, result, texts=[WRONG]) == "BLOCKED"
    assert [shown for shown, _ in auditor.shown] == [TASK, TASK]
