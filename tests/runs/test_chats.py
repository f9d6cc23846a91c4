import json

import pytest
from helpers import shared, transcript, write_lines
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from forewarn import InputError, read_runs

EXPECTED = [
    ("assistant", 'Checking. price(item="tea") stock(item="tea")'),
    ("stock", "4 left"),
    ("price", "$3"),
    ("assistant", "It costs $3."),
]
ARGUMENTS = {"item": "tea"}
CALLS = [("a", "price"), ("b", "stock")]
RESULTS = [("b", "4 left"), ("a", "$3")]

OPENAI = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Tea?"}]},
    {
        "role": "assistant",
        "content": "Checking.",
        "tool_calls": [
            {"id": key, "type": "function", "function": {"name": name, "arguments": json.dumps(ARGUMENTS)}}
            for key, name in CALLS
        ],
    },
    *({"role": "tool", "tool_call_id": key, "content": text} for key, text in RESULTS),
    {"role": "assistant", "content": "It costs $3.", "tool_calls": None},
]
ANTHROPIC = [
    {"role": "user", "content": "Tea?"},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Checking.", "signature": "x"},
            *({"type": "tool_use", "id": key, "name": name, "input": ARGUMENTS} for key, name in CALLS),
        ],
    },
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "tool_use_id": key, "content": [{"type": "text", "text": text}]}
            for key, text in RESULTS
        ],
    },
    {"role": "assistant", "content": [{"type": "text", "text": "It costs $3."}]},
]


def imported(tmp_path, *records):
    return read_runs(write_lines(tmp_path / "log.jsonl", records))


@pytest.mark.parametrize("messages", [OPENAI, ANTHROPIC], ids=["openai", "anthropic"])
def test_parallel_calls_are_paired_by_id_in_every_layout(tmp_path, messages):
    request = {"messages": messages[:-1], "response": {"choices": [{"message": messages[-1]}]}}
    for records in ([{"messages": messages}], [messages], [[messages]], messages, [request]):
        (run,) = imported(tmp_path, *records)
        assert (run.id, run.task, transcript(run)) == ("log-0", "Tea?", EXPECTED)


def test_null_content_images_errors_and_outcomes(tmp_path):
    messages = [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:..."}}]},
        {"role": "assistant", "content": None, "function_call": {"name": "look", "arguments": "{cut"}},
        {"role": "function", "name": "look", "content": [{"type": "cat", "file": 1}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "is_error": True}]},
    ]
    (run,) = imported(tmp_path, {"id": 7, "system": "Be brief.", "messages": messages, "success": False})
    assert (run.id, run.task, run.outcome, run.meta) == (
        "7",
        "[image_url]",
        "failure",
        {"system": "Be brief."},
    )
    assert transcript(run) == [
        ("assistant", "look({cut)"),
        ("look", '[{"type": "cat", "file": 1}]'),
        ("tool", ""),
    ]
    assert run.steps[-1].error


def test_langgraph_dumps_made_by_the_library(tmp_path):
    from langchain_core.load import dumpd
    from langchain_core.messages import convert_to_messages, messages_to_dict

    messages = convert_to_messages([{key: value for key, value in item.items() if value} for item in OPENAI])
    state = {"messages": [message.model_dump() for message in messages]}
    for record in (messages_to_dict(messages), dumpd({"messages": messages}), state, {"values": state}):
        (run,) = imported(tmp_path, record)
        assert (run.task, transcript(run)) == ("Tea?", EXPECTED)


@pytest.mark.filterwarnings("error::forewarn.runs.LabelWarning")
def test_autogen_dumps_made_by_the_library(tmp_path):
    import asyncio

    from autogen_agentchat.agents import AssistantAgent
    from autogen_core import FunctionCall
    from autogen_core.models import CreateResult, RequestUsage
    from autogen_ext.models.replay import ReplayChatCompletionClient

    def price(item: str) -> str:
        return "$3"

    call, usage = FunctionCall("a", json.dumps(ARGUMENTS), "price"), RequestUsage(0, 0)
    reply = CreateResult(
        finish_reason="function_calls", content=[call], usage=usage, cached=False, thought="Hm."
    )
    client = ReplayChatCompletionClient([reply])
    client.model_info["function_calling"] = True
    agent = AssistantAgent("clerk", client, tools=[price])
    result = asyncio.run(agent.run(task="Tea?"))
    dumps = [json.loads(json.dumps(message.dump(), default=str)) for message in result.messages]
    context = asyncio.run(agent.save_state())["llm_context"]
    for record in (dumps, json.loads(result.model_dump_json()), context):
        (run,) = imported(tmp_path, record)
        assert (run.task, transcript(run)) == ("Tea?", [("clerk", 'Hm. price(item="tea")'), ("price", "$3")])


def test_atif_puts_a_subagents_steps_inside_its_call(tmp_path):
    helper = {
        "trajectory_id": "h",
        "agent": {"name": "helper"},
        "steps": [{"source": "agent", "message": "4"}],
    }
    result = {"source_call_id": "c", "content": "4", "subagent_trajectory_ref": [{"trajectory_id": "h"}]}
    call = {"tool_call_id": "c", "function_name": "ask", "arguments": {}}
    steps = [
        {"source": "user", "message": [{"type": "text", "text": "2+2?"}]},
        {"source": "agent", "message": "", "tool_calls": [call], "observation": {"results": [result]}},
    ]
    record = {"schema_version": "ATIF-v1.7", "agent": {"name": "lead"}, "steps": steps}
    (run,) = imported(tmp_path, record | {"subagent_trajectories": [helper]})
    assert (run.task, transcript(run)) == ("2+2?", [("lead", "ask()"), ("helper", "4"), ("ask", "4")])


def test_tau_bench_and_gsm8k_solutions_have_outcomes_and_no_labels():
    runs = read_runs(shared("tau-bench"))
    won = [run for run in runs if run.outcome == "success"]
    assert (len(runs), len(won), len({run.task_key for run in won})) == (200, 84, 36)
    solutions = read_runs(shared("gsm8k") / "example_model_solutions.jsonl")
    assert (len(solutions), solutions[0].answer, solutions[3].outcome) == (5276, "18", "success")
    assert not any(run.label for run in runs + solutions)


KEYS = (
    "role content type tool_calls function name arguments messages parts source steps schema_version text id "
    "span_id attributes events data kwargs task traj reward task_id trial start_time gen_ai.input.messages"
).split()
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from([*KEYS, "user", "tool", "[{}]", ""])
)
JUNK = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner)
)


@seed(0)
@settings(max_examples=400, deadline=None, database=None)
@given(junk=JUNK, shape=st.integers(0, 5))
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_any_json_gives_runs_or_a_named_error(tmp_path_factory, junk, shape):
    record = [
        junk,
        {"messages": [junk]},
        {"messages": [{"role": "assistant", "content": junk, "tool_calls": junk}]},
        {"span_id": "1", "attributes": {"gen_ai.input.messages": junk, "gen_ai.output.messages": [junk]}},
        {"span_id": "1", "attributes": junk, "events": junk, "start_time": junk},
        {"schema_version": "ATIF-v1.7", "steps": [{"source": "agent", "observation": junk}, junk]},
    ][shape]
    try:
        assert imported(tmp_path_factory.getbasetemp(), record)
    except InputError as error:
        assert "log.jsonl" in str(error)


ASK, SAID = {"role": "user", "content": "Tea?"}, [("assistant", "Yes")]
OUTPUT = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes"}]}]


@pytest.mark.parametrize(
    ("record", "steps"),
    [
        ({"input": "Tea?", "output": OUTPUT}, SAID),
        ({"input": [ASK], "response": {"output": OUTPUT}}, SAID),
        ({"messages": [ASK], "response": "Yes"}, SAID),
        (
            {
                "contents": [ASK],
                "response": {
                    "candidates": [{"content": {"parts": [{"text": "Yes", "thoughtSignature": "x"}]}}]
                },
            },
            SAID,
        ),
        ({"conversations": [{"from": "human", "value": "Tea?"}, {"from": "gpt", "value": "Yes"}]}, SAID),
        ([ASK, {"type": "AIMessageChunk", "content": "Yes"}], SAID),
        ([{"role": "assistant", "content": "Hi"}, ASK], [("assistant", "Hi"), ("user", "Tea?")]),
        ([ASK | {"name": "admin"}, {"role": "user", "name": "clerk", "content": "Yes"}], [("clerk", "Yes")]),
        (
            [
                ASK | {"role": "assistant", "name": "admin"},
                {"role": "user", "name": "clerk", "content": "Yes"},
            ],
            [("clerk", "Yes")],
        ),
        (
            [ASK, {"type": "mcp_call", "id": "m", "name": "stock", "arguments": "{}", "output": "4"}],
            [("assistant", "stock()"), ("stock", "4")],
        ),
        (
            [
                ASK,
                {
                    "role": "assistant",
                    "content": [
                        {"type": "server_tool_use", "id": "s", "name": "fetch"},
                        {
                            "type": "web_fetch_tool_result",
                            "tool_use_id": "s",
                            "content": [{"type": "file", "name": "a"}],
                        },
                        {"type": "text", "text": "Yes"},
                    ],
                },
            ],
            [("assistant", "fetch()"), ("fetch", '[{"type": "file", "name": "a"}]'), *SAID],
        ),
    ],
)
def test_other_producers_shapes(tmp_path, record, steps):
    (run,) = imported(tmp_path, record)
    assert (run.task, transcript(run)) == ("Tea?", steps)


def test_a_message_on_each_line_is_grouped_by_its_conversation_and_unread_text_is_reported(tmp_path):
    lines = [
        message | {"session_id": name}
        for message in (ASK, {"role": "assistant", "content": "Yes"})
        for name in "ab"
    ]
    assert [(run.id, transcript(run)) for run in imported(tmp_path, *lines)] == [("a", SAID), ("b", SAID)]
    with pytest.warns(UserWarning, match="1 messages have no role"):
        imported(tmp_path, [ASK, {"content": "Hm"}, *OUTPUT])
    with pytest.warns(UserWarning, match="1 messages are skipped"):
        imported(tmp_path, [ASK, {"role": "assistant", "said": "Hm"}, *OUTPUT])


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "file", "name": "a.txt", "url": "http://example.com/a"},
        {"type": "text", "title": "Q3", "text": "hello", "id": 77},
    ],
)
def test_a_tools_records_are_kept_though_they_have_a_parts_type(tmp_path, entry):
    messages = [{"role": "user", "content": "Go"}, {"role": "tool", "content": [entry]}]
    (run,) = read_runs(write_lines(tmp_path / "log.jsonl", [{"messages": messages}]))
    assert json.loads(run.steps[0].content) == [entry]


@pytest.mark.parametrize(("assistant", "speaker"), [(None, "user"), ("solver", "alice")])
def test_a_named_user_is_a_person_unless_the_agents_are_named_too(tmp_path, assistant, speaker):
    asked = {"role": "user", "name": "alice", "content": "Go"}
    messages = [asked, {"role": "assistant", "name": assistant, "content": "Sure?"}, asked]
    (run,) = read_runs(write_lines(tmp_path / "log.jsonl", [{"messages": messages}]))
    assert (run.steps[1].agent, run.meta.get("user")) == (speaker, None if assistant else "alice")


def test_an_outcome_on_a_messages_line_is_kept_and_an_unusable_label_is_reported(tmp_path):
    lines = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "Done", "outcome": "fail"}]
    assert read_runs(write_lines(tmp_path / "lines.jsonl", lines))[0].outcome == "failure"
    with pytest.warns(UserWarning, match="label that is not an object"):
        read_runs(write_lines(tmp_path / "log.jsonl", [{"messages": lines, "label": 2}]))


def test_a_table_of_messages_gives_the_same_runs_as_lines_and_as_one_list(tmp_path):
    rows = [
        {"session_id": key, "role": role, "content": f"{role} {key}"}
        for role in ("user", "assistant")
        for key in "ab"
    ]
    runs = read_runs(write_lines(tmp_path / "list.json", [rows]))
    assert [(run.id, run.task, len(run.steps)) for run in runs] == [("a", "user a", 1), ("b", "user b", 1)]
    assert runs == read_runs(write_lines(tmp_path / "lines.jsonl", rows))
