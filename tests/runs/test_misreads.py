"""Logs that could be misread in silence are read rightly, or else give a warning."""

import base64
import json

import pytest
from helpers import write_lines
from log_writers import span

from forewarn import InputError, read_runs
from forewarn.runs import LabelWarning

pytestmark = pytest.mark.filterwarnings("error::forewarn.runs.LabelWarning")

ASK, DONE = {"role": "user", "content": "Is it open?"}, {"role": "assistant", "content": "Yes."}
LOOK = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look", "arguments": "{}"}}]}
LOOKED = [("assistant", "look()"), ("look", "Open"), ("assistant", "Yes.")]
BYTES = base64.b64encode(bytes(range(100, 160))).decode()
TEXT, IMAGE = {"type": "text", "text": "Open"}, {"type": "image", "mimeType": "image/bmp", "data": BYTES}


@pytest.fixture
def runs(tmp_path):
    return lambda *records: read_runs(write_lines(tmp_path / "log.jsonl", records))


@pytest.fixture
def said(runs):
    def said(*records):
        (run,) = runs(*records)
        assert run.task == ASK["content"]
        return [(step.agent, step.as_text()) for step in run.steps]

    return said


def chat(number, asked, reply, name=None, **more):
    sides = {"gen_ai.input.messages": json.dumps(asked), "gen_ai.output.messages": json.dumps([reply])}
    named = {"gen_ai.agent.name": name} if name else {}
    return span(number, "chat", {"gen_ai.operation.name": "chat", **sides, **named}, **more)


def agent(number, name, **more):
    return span(number, name, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}, **more)


@pytest.mark.parametrize("stock", ["OpenAI Agent", "Strands Agents", "agent", "SomeLibraryDefault"])
def test_a_default_name_yields_to_the_agents_own(said, stock):
    spans = [agent(1, "porter"), chat(2, [ASK], DONE, stock, parent=1), agent(3, "guard")]
    spans.append(chat(4, [ASK], DONE | {"content": "No."}, stock, parent=3))
    assert said(*spans) == [("porter", "Yes."), ("guard", "No.")]


@pytest.mark.parametrize(("inner", "speaker"), [("Strands Agents", "porter"), ("guard", "guard")])
def test_only_a_default_name_yields_to_a_single_agent(said, inner, speaker):
    assert said(agent(1, "porter"), chat(2, [ASK], DONE, inner, parent=1)) == [(speaker, "Yes.")]


@pytest.mark.parametrize("result", [{"content": [TEXT, IMAGE]}, [TEXT, IMAGE]])
def test_an_image_in_a_tools_span_is_only_named(said, result):
    values = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": json.dumps(result)}
    assert said(chat(1, [ASK], LOOK), span(2, "look", values))[1] == ("look", "Open\n[image]")


@pytest.mark.parametrize(
    "result",
    [
        json.dumps({"content": [TEXT, IMAGE]}),
        json.dumps(json.dumps([TEXT, IMAGE])),
        repr([TEXT, IMAGE]),
        f"Open ImageContent(type='image', data='{BYTES}')",
        {"state": "Open", "resource": {"mimeType": "application/pdf", "blob": BYTES}},
        {"state": "Open", "attachment": BYTES * 30},
    ],
)
def test_binary_data_in_any_result_is_left_out(said, result):
    _, (_, text), _ = said([ASK, LOOK, {"role": "tool", "content": result}, DONE])
    assert "Open" in text and BYTES[:20] not in text and ("[image]" in text or "[binary]" in text)


@pytest.mark.parametrize(
    "result",
    [{"cursor": BYTES, "kind": "image"}, {"data": "ab12" * 16, "of": "image"}, {"gene": "GATC" * 900}],
)
def test_a_token_or_a_hash_is_kept(said, result):
    assert said([ASK, LOOK, {"role": "tool", "content": result}])[1] == ("look", json.dumps(result))


@pytest.mark.parametrize(
    "result",
    [
        {"role": "user", "content": "Open", "tool_call_id": "c"},
        {"role": "user", "content": "Open", "toolCallId": "c"},
        {"role": "user", "content": "Observation: Open"},
        {"role": "ipython", "content": "Open"},
    ],
)
def test_a_result_under_another_role_is_the_tools(said, result):
    assert said([ASK, LOOK, result, DONE]) == LOOKED
    assert said(chat(1, [ASK], LOOK), chat(2, [ASK, LOOK, result], DONE)) == LOOKED


@pytest.mark.parametrize(
    "nest",
    [
        lambda text: {"message": {"content": [{"type": "text", "text": text}]}},
        lambda text: {"message": text},
        lambda text: {"payload": {"message": {"text": text}}},
        lambda text: {"data": {"content": text}},
        lambda text: {"content": {"content_type": "text", "parts": [text]}},
        lambda text: {"content": [{"type": "text", "text": {"value": text, "annotations": []}}]},
    ],
)
def test_text_is_found_further_down(said, nest):
    lines = ({"role": message["role"], **nest(message["content"])} for message in (ASK, DONE))
    assert said(*lines) == [("assistant", "Yes.")]


def test_text_is_found_beside_an_empty_content(said):
    assert said([ASK, DONE | {"content": "", "data": {"text": "Yes."}}]) == [("assistant", "Yes.")]


def test_a_person_may_open_with_an_observation(said):
    remark = ASK | {"content": "Observation: it is shut. Call 5501."}
    for records in ([[ASK, DONE, remark]], [chat(1, [ASK], DONE), chat(2, [ASK, DONE, remark], DONE)]):
        with pytest.warns(LabelWarning, match="read like a tool's"):
            assert said(*records)[1] == ("user", remark["content"])


@pytest.mark.parametrize("call", ["Action: look", "look[door]", "```sh\nls\n```"])
@pytest.mark.parametrize(
    "result", ["Observation 1: Open", "OBSERVATION:\nOpen", "<tool_response>Open</tool_response>"]
)
def test_an_observation_after_a_written_call_is_its_result(said, call, result):
    assert said([ASK, DONE | {"content": call}, ASK | {"content": result}])[1] == ("environment", "Open")


def test_a_structured_answer_stays_whole(said):
    assert said([ASK, DONE | {"content": {"type": "open"}}]) == [("assistant", '{"type": "open"}')]


FAILED = "<returncode>2</returncode>\n<output>No door</output>"
ITEM = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": '{"command": "ls door"}'}


@pytest.mark.parametrize(
    "messages",
    [
        [DONE | {"content": "```bash\nls door\n```"}, ASK | {"content": FAILED}],
        [
            DONE
            | {
                "content": "```mswea_bash_command\nls door\n```",
                "extra": {"actions": [{"command": "ls door"}]},
            },
            ASK | {"content": FAILED, "extra": {"returncode": 2}},
        ],
        [
            {"object": "response", "text": {"format": {"type": "text"}}, "output": [ITEM]},
            {"type": "function_call_output", "call_id": "c", "output": FAILED, "extra": {"returncode": 2}},
        ],
    ],
)
def test_mini_swe_agent(runs, messages):
    logged = [ASK, *messages, {"role": "exit", "content": "Gave up"}]
    (run,) = runs({"trajectory_format": "mini-swe-agent-1.1", "messages": logged})
    assert [(step.agent, step.as_text()) for step in run.steps] == [
        ("assistant", 'bash(command="ls door")'),
        ("bash", FAILED),
    ]
    assert run.task == ASK["content"] and run.steps[1].error


def test_weave(said):
    def call(number, name, inputs, output):
        times = {
            "started_at": f"2031-01-01T00:00:0{number}Z",
            "ended_at": f"2031-01-01T00:00:0{number or 9}Z",
        }
        ids = {"id": f"n{number}", "trace_id": "t", "parent_id": "n0" if number else None}
        return (
            {"op_name": f"weave:///a/b/op/{name}:1", "attributes": {}, "inputs": inputs, "output": output}
            | ids
            | times
        )

    history = [ASK, LOOK, {"role": "tool", "tool_call_id": "c", "content": "Open"}]
    calls = [
        call(0, "main", {"question": ASK["content"]}, "Yes."),
        call(1, "create", {"model": "m", "messages": [ASK]}, {"choices": [{"message": LOOK}]}),
        call(2, "look", {}, "Open"),
        call(3, "create", {"model": "m", "messages": history}, {"choices": [{"message": DONE}]}),
    ]
    assert said(*calls) == LOOKED


def test_a_refusal_names_text_that_stands_beside_the_attributes(runs):
    with pytest.raises(InputError, match="does not read, such as inputs"):
        runs(span(1, "step", {}) | {"inputs": {"question": "Is the door open today?"}})


def test_each_kickoff_of_a_crew_is_a_run(runs):
    lines = [
        {"timestamp": "2031-01-01", "task_name": name, "task": f"{name} {door}", "agent": f"{name}er"} | state
        for door in "AB"
        for name in ("Open", "Lock")
        for state in ({"status": "started"}, {"status": "completed", "output": f"{door} done"})
    ]
    assert [(run.task, [(step.agent, step.content) for step in run.steps]) for run in runs(lines)] == [
        (f"Open {door}\nLock {door}", [("Opener", f"{door} done"), ("Locker", f"{door} done")])
        for door in "AB"
    ]


def test_pi_gives_its_last_branch(said):
    messages = [
        (None, ASK),
        (0, DONE | {"content": "No."}),
        (0, {"role": "assistant", "content": [{"type": "toolCall", "id": "c", "name": "look"}]}),
        (2, {"role": "toolResult", "toolCallId": "c", "toolName": "look", "content": [TEXT]}),
        (3, DONE),
    ]
    entries = [
        {"type": "message", "id": f"e{number}", "parentId": f"e{parent}", "message": message}
        for number, (parent, message) in enumerate(messages)
    ]
    last = {"type": "model_change", "id": "z", "parentId": "e4"}
    with pytest.warns(LabelWarning, match="1 entries are left out"):
        assert said({"type": "session", "id": "s", "cwd": "/"}, *entries, last) == LOOKED


def test_an_empty_list_of_calls_is_no_loss(said):
    assert said({"messages": [ASK, DONE | {"tool_calls": []}], "function_calls": "[]"}) == [
        ("assistant", "Yes.")
    ]


ODD_CALL = DONE | {"toolRequests": [{"tool": "look"}]}


@pytest.mark.parametrize(
    ("records", "warning"),
    [
        ([[ASK, {"role": "assistant", "said": {"text": "Yes."}}, DONE]], "text is in no known field"),
        ([{"schema_version": "ATIF-v1", "steps": [{"source": "user", "message": "Hi"}]}], "no step"),
        ([chat(1, [], DONE)], "no task"),
        ([[ASK, DONE | {"content": '<tool_call>{"name": "look"}</tool_call>'}]], "no tool call"),
        ([[ASK, DONE | {"actions": ["look"]}, {"role": "tool", "content": "Open"}]], "answer no call"),
        ([[ASK, ODD_CALL]], "no tool call, though the log holds some"),
        ([{"messages": [ASK], "response": {"choices": [{"message": ODD_CALL}]}}], "no tool call"),
        ([chat(1, [ASK], ODD_CALL)], "no tool call"),
        ([[ASK, DONE, ASK | {"content": "Tool result: Open"}]], "read like a tool's"),
        ([[ASK, DONE, ASK | {"content": "[read_file for 'a'] Result:\nOpen"}]], "read like a tool's"),
        ([[ASK, LOOK, ASK | {"content": "Open"}]], "no recorded result"),
    ],
)
def test_a_loss_is_never_silent(runs, records, warning):
    with pytest.warns(LabelWarning, match=warning):
        runs(*records)
