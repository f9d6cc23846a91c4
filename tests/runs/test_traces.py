import base64
import json
import random

import pytest
from helpers import shared, transcript, write_lines
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from forewarn import InputError, read_runs

TRACE = "0af7651916cd43dd8448eb211c80319c"
REAL = {
    "agentevals/k8s.json": "k8s_agent",
    "agentevals/tempo_export_with_batches.json": "helm_agent helm_list_releases helm_agent",
    "any-agent/LANGCHAIN_trace.json": "any_agent get_current_time any_agent write_file any_agent any_agent",
    "any-agent/OPENAI_trace.json": "any_agent get_current_time any_agent write_file any_agent",
    "any-agent/SMOLAGENTS_trace.json": "any_agent get_current_time any_agent write_file "
    "any_agent final_answer",
    "atif/harbor_openhands.json": "openhands str_replace_editor openhands",
    "atif/harbor_terminus2_invalid_json.json": "terminus-2 environment terminus-2 bash_command "
    "terminus-2 mark_task_complete terminus-2 mark_task_complete",
    "agent-prism/smol_deep_research_agent.json": "assistant user user assistant user assistant user user "
    "assistant web_search assistant environment assistant",
    "strands/openai_agents_genai_live_spans.json": "coordinator research_specialist lookup_stock_price "
    "research_specialist ask_research_specialist coordinator math_specialist multiply_numbers "
    "math_specialist multiply_numbers math_specialist ask_math_specialist coordinator",
    "strands/openai_agents_openinference_live_spans.json": "coordinator math_specialist multiply_numbers "
    "divide_numbers math_specialist divide_numbers math_specialist ask_math_specialist coordinator",
    "strands/openinference_live_spans.json": "assistant user assistant finish assistant",
    "strands/otel_genai_convention_spans.json": "WeatherAssistant get_weather get_weather WeatherAssistant",
}


@pytest.mark.filterwarnings("ignore:.*no recorded result")
@pytest.mark.parametrize("name", REAL)
def test_a_real_trace_gives_its_speakers_in_order(name):
    (run,) = read_runs(shared("traces") / name)
    assert run.task and [step.agent for step in run.steps] == REAL[name].split()
    for index, step in enumerate(run.steps):
        asked = [(call.id, call.name) for earlier in run.steps[:index] for call in earlier.tool_calls]
        assert step.as_text() and (not step.tool_call_id or (step.tool_call_id, step.agent) in asked)


def test_a_trace_without_text_says_how_to_capture_it():
    with pytest.raises(InputError, match=r"no message text.*CAPTURE_MESSAGE_CONTENT"):
        read_runs(shared("traces") / "strands/autogen_live_spans.json")


def parts(message):
    if message["role"] == "tool":
        return [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    calls = [
        {"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls", ())
    ]
    return calls or [{"type": "text", "content": message["content"]}]


def genai(prompt, reply):
    sides = {"input": prompt, "output": [reply]}
    return {
        f"gen_ai.{side}.messages": json.dumps(
            [{"role": item["role"], "parts": parts(item)} for item in messages]
        )
        for side, messages in sides.items()
    }, []


def flat(prefix, value, wrappers):
    if isinstance(value, list):
        name = wrappers.get(prefix.rpartition(".")[2], "")
        value = {f"{index}{name}": item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return {prefix: value}
    return {
        key: leaf
        for name, item in value.items()
        for key, leaf in flat(f"{prefix}.{name}", item, wrappers).items()
    }


def openinference(prompt, reply):
    wrappers = {"input_messages": ".message", "output_messages": ".message", "tool_calls": ".tool_call"}
    sides = flat("llm", {"input_messages": prompt, "output_messages": [reply]}, wrappers)
    return sides | {"openinference.span.kind": "LLM"}, []


def openllmetry(prompt, reply):
    return flat("gen_ai", {"prompt": prompt, "completion": [reply]}, {}), []


def events(prompt, reply):
    bodies = [(f"gen_ai.{item['role']}.message", item) for item in prompt] + [
        ("gen_ai.choice", {"message": reply})
    ]
    return {"gen_ai.operation.name": "chat"}, bodies


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    return (
        {"arrayValue": {"values": [*map(any_value, value)]}}
        if isinstance(value, list)
        else {"stringValue": value}
    )


def pairs(fields):
    return [{"key": key, "value": any_value(value)} for key, value in fields.items()]


def nanoseconds(second):
    return (1_700_000_000 + second) * 10**9


def otlp(spans):
    """Events go out as log records, whose ids are hex, beside spans whose ids are base64."""

    def encoded(text):
        return base64.b64encode(bytes.fromhex(text)).decode()

    listed, logs = [], []
    for number, parent, start, end, attributes, bodies in spans:
        ids = {"traceId": TRACE, "spanId": f"{number:016x}"} | (
            {"parentSpanId": f"{parent:016x}"} if parent else {}
        )
        times = {"startTimeUnixNano": str(nanoseconds(start)), "endTimeUnixNano": str(nanoseconds(end))}
        listed.append(
            {key: encoded(value) for key, value in ids.items()} | times | {"attributes": pairs(attributes)}
        )
        logs += [
            ids | {"eventName": name, "timeUnixNano": nanoseconds(start) + order, "body": any_value(body)}
            for order, (name, body) in enumerate(bodies)
        ]
    return [
        {"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]},
        *({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in [*listed, listed[0]]),
    ]


def jaeger(spans):
    def tags(fields):
        return [{"key": key, "type": "string", "value": value} for key, value in fields.items()]

    listed = [
        {
            "traceID": TRACE,
            "spanID": f"{number:x}",
            "references": [{"refType": "CHILD_OF", "spanID": f"{parent:x}"}] if parent else [],
            "startTime": nanoseconds(start) // 1000,
            "duration": (end - start) * 10**6,
            "tags": tags(attributes),
            "logs": [
                {"fields": tags({"event": name, "gen_ai.event.content": json.dumps(body)})}
                for name, body in bodies
            ],
        }
        for number, parent, start, end, attributes, bodies in spans
    ]
    return [{"data": [{"traceID": TRACE, "spans": listed}]}]


@seed(0)
@settings(max_examples=300, deadline=None, database=None)
@given(
    turns=st.lists(st.tuples(st.sampled_from(["yes", "no"]), st.integers(0, 2)), min_size=1, max_size=6),
    convention=st.sampled_from([genai, openinference, openllmetry, events]),
    envelope=st.sampled_from([otlp, jaeger]),
    tool_spans=st.booleans(),
    order=st.integers(0, 9),
)
@pytest.mark.slow
def test_repeated_history_gives_each_message_once(
    tmp_path_factory, turns, convention, envelope, tool_spans, order
):
    """The words repeat on purpose: a user who says "yes" twice has said it twice."""
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go"}]
    spans, expected = (
        [(1, None, 0, 999, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}, [])],
        [],
    )

    def record(attributes, bodies):
        spans.append((len(spans) + 1, 1, len(spans), len(spans) + 1, attributes, bodies))

    def say(reply):
        record(*convention(history, reply))
        history.append(reply)

    for word, count in turns:
        if not count:
            say({"role": "assistant", "content": word})
            history.append({"role": "user", "content": word})
            expected += [("clerk", word), ("user", word)]
            continue
        ids = [f"call-{len(history)}-{number}" for number in range(count)]
        say(
            {
                "role": "assistant",
                "tool_calls": [{"id": key, "function": {"name": "ask", "arguments": "{}"}} for key in ids],
            }
        )
        expected += [("clerk", " ".join(["ask()"] * count)), *[("ask", word)] * count]
        for key in ids:
            history.append({"role": "tool", "tool_call_id": key, "content": word})
            if tool_spans:
                tool = {
                    "operation.name": "execute_tool",
                    "tool.name": "ask",
                    "tool.call.id": key,
                    "tool.call.result": word,
                }
                record(flat("gen_ai", tool, {}), [])
    say({"role": "assistant", "content": "Done"})
    random.Random(order).shuffle(spans)
    (run,) = read_runs(write_lines(tmp_path_factory.getbasetemp() / "trace.jsonl", envelope(spans)))
    assert (run.id, run.task, transcript(run)) == (TRACE, "Go", [*expected, ("clerk", "Done")])


def test_a_relayed_message_stays_under_its_author(tmp_path):
    task, plan = {"role": "user", "content": "Go"}, {"role": "assistant", "content": "Buy tea"}
    calls = {
        "planner": ([task], plan),
        "buyer": ([task, plan | {"role": "user"}], plan | {"content": "Bought"}),
    }
    spans = [
        {
            "context": {"trace_id": f"0x{TRACE}", "span_id": f"0x{number:016x}"},
            "start_time": f"2026-01-01T00:00:0{number}.000000Z",
            "attributes": genai(*call)[0] | {"gen_ai.agent.name": name},
        }
        for number, (name, call) in enumerate(calls.items())
    ]
    (run,) = read_runs(write_lines(tmp_path / "console.json", spans))
    assert transcript(run) == [("planner", "Buy tea"), ("buyer", "Bought")]


def chat_spans(tmp_path, *calls):
    spans = [(n, None, n, n, genai(prompt, reply)[0], []) for n, (prompt, reply) in enumerate(calls, 1)]
    (run,) = read_runs(write_lines(tmp_path / "trace.json", jaeger(spans)))
    return [text for _, text in transcript(run)]


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def test_prompts_that_hold_only_the_newest_message_lose_nothing(tmp_path):
    calls = [
        ([user(asked)], said(reply)) for asked, reply in (("Go", "Sure?"), ("yes", "All?"), ("yes", "Done"))
    ]
    assert chat_spans(tmp_path, *calls) == ["Sure?", "yes", "All?", "yes", "Done"]


@pytest.mark.parametrize("ids", [["0", "1"], [None]])
def test_results_survive_reused_or_missing_ids(tmp_path, ids):
    ask = {"role": "assistant", "tool_calls": [{"id": key, "function": {"name": "f"}} for key in ids]}
    turn = [ask, *({"role": "tool", "tool_call_id": key, "content": "ok"} for key in ids)]
    calls = [([user("Go"), *turn * count], ask if count < 2 else said("Done")) for count in range(3)]
    assert chat_spans(tmp_path, *calls) == [" ".join(["f()"] * len(ids)), *["ok"] * len(ids)] * 2 + ["Done"]


@pytest.mark.parametrize("ids", ["ab", "aa"])
def test_a_history_from_earlier_traces_keeps_what_it_holds_twice(tmp_path, ids):
    history = [user("Go")]
    for key in ids:
        ask = {"role": "assistant", "tool_calls": [{"id": key, "function": {"name": "f"}}]}
        history += [said("Sure?"), user("yes"), ask, {"role": "tool", "tool_call_id": key, "content": "ok"}]
    calls = [([*history, said("More?"), user("no")], said("Bye"))]
    assert chat_spans(tmp_path, *calls) == ["Sure?", "yes", "f()", "ok"] * 2 + ["More?", "no", "Bye"]


def test_a_failed_tool_keeps_what_the_model_was_told(tmp_path):
    ask = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f"}}]}
    told = {"role": "tool", "tool_call_id": "a", "content": "card declined"}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "f", "gen_ai.tool.call.id": "a"}
    fields = [
        genai([user("Go")], ask)[0],
        tool | {"error.type": "ValueError"},
        genai([user("Go"), ask, told], said("Sorry"))[0],
    ]
    spans = [(n, None, n, n, own, []) for n, own in enumerate(fields, 1)]
    (run,) = read_runs(write_lines(tmp_path / "trace.json", jaeger(spans)))
    assert (len(run.steps), run.steps[1].content, run.steps[1].error) == (3, "card declined", True)


def test_a_cut_attribute_names_the_limit(tmp_path):
    span = {"span_id": "1", "attributes": {"gen_ai.input.messages": '[{"role": "user", "par'}}
    with pytest.raises(InputError, match="LENGTH_LIMIT"):
        read_runs(write_lines(tmp_path / "trace.json", [span]))
