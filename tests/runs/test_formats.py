"""Every format gives the same steps for the same conversation, and says what it could not read."""

import json
import warnings
import zipfile
from pathlib import Path

import pytest
from helpers import KeywordAuditor, make_run, transcript, write_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from log_writers import TASK, WRITERS, claude_code, openai_messages, raw, request_log, span

from forewarn import InputError, Label, read_runs, write_runs
from forewarn.runs import LabelWarning

pytestmark = pytest.mark.filterwarnings("error::forewarn.runs.LabelWarning")

MADE = Path(__file__).with_name("made")
WORDS = st.sampled_from(["yes", "no", "It is 7.", 'Zoë said "go"', "two\nlines"])
CALLS = st.lists(
    st.tuples(st.sampled_from(["look", "book"]), st.integers(0, 1), WORDS), min_size=1, max_size=3
)
EXCHANGES = st.lists(
    st.tuples(st.lists(st.tuples(WORDS | st.just(""), CALLS), max_size=2), WORDS, WORDS),
    min_size=1,
    max_size=3,
)
ASK, YES = {"role": "user", "content": TASK}, {"role": "assistant", "content": "Yes"}
CALL = [("assistant", "", [("c", "look", {}, "Open")]), ("assistant", "Yes", [])]
PNG = "iVBORw0KGgo" + "A" * 200


@pytest.fixture
def imported(tmp_path):
    def imported(*records):
        (run,) = read_runs(write_lines(tmp_path / "log.jsonl", records))
        return run

    return imported


@pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(EXCHANGES)
@pytest.mark.slow
def test_one_conversation_gives_the_same_steps_in_every_format(tmp_path_factory, write, exchanges):
    turns, expected = [], []
    for rounds, answer, request in exchanges:
        for text, asked in rounds:
            calls = [
                (f"c{len(turns)}-{place}", name, {"day": day}, result)
                for place, (name, day, result) in enumerate(asked)
            ]
            turns.append(("assistant", text, calls))
            expected.append(
                ("assistant", " ".join([text, *(f"{name}(day={day})" for name, day, _ in asked)]).strip())
            )
            expected += [(name, result) for name, _, result in asked]
        turns += [("assistant", answer, []), ("user", request, [])]
        expected += [("assistant", answer), ("user", request)]
    (run,) = read_runs(write_lines(tmp_path_factory.getbasetemp() / "log.jsonl", write(turns[:-1])))
    # OpenHands has its own name for the assistant.
    said = [("assistant" if agent == "agent" else agent, text) for agent, text in transcript(run)]
    assert (run.task, said) == (TASK, expected[:-1])


@pytest.mark.parametrize("name", sorted(path.name for path in MADE.glob("*.*") if path.stem != "write"))
def test_a_file_that_the_tools_own_package_wrote(name):
    (run,) = read_runs(MADE / name)
    assert (run.task, run.meta["system"]) == ("Do we have mugs?", "Keep the shop's books.")
    assert transcript(run) == [
        ("assistant", 'Checking. count(item="mug")'),
        ("count", "7"),
        ("assistant", 'order(item="mug")'),
        ("order", "The supplier is closed."),
        ("assistant", "We have 7 mugs."),
    ]
    assert [number for number, step in enumerate(run.steps) if getattr(step, "error", False)] == [3]
    if not name.startswith(("vercel", "pydantic")):
        assert [tool["function"]["name"] for tool in run.meta["tools"]] == ["count", "order"]
    if name.startswith("inspect"):
        assert (run.outcome, run.meta["model"], run.meta["metadata"]["shop"]) == (
            "success",
            "mockllm/model",
            "north",
        )


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_a_langgraph_team_is_the_same_from_its_trace_as_from_the_monitor(imported):
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.prompts import ChatPromptTemplate
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from forewarn.adapters import Monitor
    from forewarn.adapters.langgraph import audited

    def hours(day: str) -> str:
        """A day's opening hours."""
        return {"Sunday": "10 to 4"}[day]

    def agent(prompt, *replies):
        model = GenericFakeChatModel(messages=iter(replies), disable_streaming=True)
        chain = ChatPromptTemplate([("system", prompt), ("placeholder", "{messages}")]) | model
        return lambda state: {"messages": [chain.invoke(state)]}

    calls = [{"name": "hours", "args": {"day": day}, "id": day} for day in ("Sunday", "Sundy")]
    graph = StateGraph(MessagesState).add_sequence(
        [
            ("planner", agent("Plan.", "Look up Sunday's hours.")),
            ("clerk", agent("Use the tools.", AIMessage("Looking.", tool_calls=calls))),
            ("tools", ToolNode([hours], handle_tool_errors="No such day.")),
            ("writer", agent("Answer.", "Yes, from 10 to 4.")),
        ]
    )
    provider, monitor = TracerProvider(), Monitor(KeywordAuditor())
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    LangChainInstrumentor().instrument(tracer_provider=provider)
    try:
        team = audited(graph.set_entry_point("planner").compile(), monitor)
        team.invoke({"messages": [("user", TASK)]}, {"max_concurrency": 1})
    finally:
        LangChainInstrumentor().uninstrument()
    traced, (live,) = (
        imported(*(json.loads(own.to_json()) for own in exporter.get_finished_spans())),
        monitor.runs,
    )
    assert [step.agent for step in live.steps] == ["planner", "clerk", "hours", "hours", "writer"]
    assert (traced.task, transcript(traced), traced.meta["system"]) == (
        live.task,
        transcript(live),
        live.meta["system"],
    )
    assert all(step.span_id and step.time for step in traced.steps) and traced.steps[3].error


def chat(number, prompt, reply, **more):
    return span(number, "chat", raw("llm", {"messages": prompt}, reply), **more)


def test_templates_parsers_and_failed_attempts_say_nothing(imported):
    filled = {"role": "user", "content": f"Answer briefly: {TASK}"}
    run = imported(
        span(1, "clerk", raw("agent", {"task": TASK, "stream": False}, "Yes"), 0, 9),
        span(2, "Template", raw("unknown", {"question": TASK}, "messages=[...]"), parent=1),
        chat(3, [filled], YES | {"content": "Ye"}, parent=1, status={"code": 2}),
        chat(4, [filled], YES, parent=1),
        span(5, "Parser", raw("unknown", "content='Yes'", "YES"), parent=1),
    )
    assert (run.task, transcript(run)) == (filled["content"], [("clerk", "Yes")])


def test_two_agents_who_say_the_same_at_once_are_two_steps(imported):
    agents = [span(number, name, raw("agent"), 0, 9) for number, name in ((1, "ann"), (2, "bob"))]
    run = imported(
        *agents, *(chat(number + 2, [ASK], YES, start=3, end=5, parent=number) for number in (1, 2))
    )
    assert transcript(run) == [("ann", "Yes"), ("bob", "Yes")]


def test_a_prompt_that_a_program_made_from_the_run_is_not_the_users(imported):
    summary = YES | {"content": "So far: the user asked about Sunday."}
    prompts = [
        f"Shorten this: {TASK} Yes",
        f"Go on from: {summary['content']}",
        f"{TASK} Use: {'a page ' * 99}",
    ]
    replies = [summary, YES | {"content": "Done"}, YES | {"content": "Read"}]
    later = [
        chat(n, [ASK | {"content": text}], reply)
        for n, text, reply in zip((2, 3, 4), prompts, replies, strict=True)
    ]
    run = imported(chat(1, [ASK], YES), *later)
    assert [step.agent for step in run.steps] == ["assistant"] * 3 + ["system", "assistant"]


def test_an_agent_span_with_all_the_messages_and_a_subagent_named_like_its_tool(imported):
    listed = {
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.content": "I will ask.",
        "llm.output_messages.1.message.role": "assistant",
        "llm.output_messages.1.message.tool_calls.0.tool_call.function.name": "Task",
        "llm.output_messages.2.message.role": "assistant",
        "llm.output_messages.2.message.content": "Yes",
    }
    run = imported(
        span(1, "lead", raw("agent", TASK) | listed, 0, 9),
        span(2, "Task", raw("tool", {"subagent_type": "scout"}, "Open"), 2, 8, 1),
        span(3, "Task", raw("agent"), 3, 7, 2),
        span(4, "look", raw("tool", {"day": 0}, "10 to 4"), 4, 5, 3),
    )
    assert [step.agent for step in run.steps] == ["lead", "lead", "scout", "look", "Task", "lead"]


def test_dropped_attributes_are_made_up_for_or_reported(imported):
    prompt = [ASK, YES | {"content": "Which?"}, ASK | {"content": "North"}]
    flat = {
        f"llm.input_messages.{n}.message.{key}": value for n in (0, 2) for key, value in prompt[n].items()
    }
    whole = imported(
        span(1, "chat", flat | raw("llm", {"messages": prompt}, YES), dropped_attributes_count=2)
    )
    assert transcript(whole) == [("assistant", "Which?"), ("user", "North"), ("assistant", "Yes")]
    with pytest.warns(LabelWarning, match="1 spans dropped attributes"):
        imported(span(1, "chat", flat | raw("llm", None, YES)))


def test_javascripts_spans_and_openllmetrys_tools(imported):
    tool = {
        "span.kind": "tool",
        "entity.name": "look",
        "entity.input": '{"args": [], "kwargs": {"day": 0}}',
        "entity.output": '"Open"',
    }
    spans = [
        {
            "spanContext": {"traceId": "ab", "spanId": str(number)},
            "startTime": [1_760_000_000, 9 - number],
            "attributes": fields,
        }
        for number, fields in enumerate(
            [{f"traceloop.{key}": value for key, value in tool.items()}, raw("llm", [ASK], YES)]
        )
    ]
    assert transcript(imported(spans)) == [
        ("assistant", "Yes"),
        ("assistant", "look(day=0)"),
        ("look", "Open"),
    ]


@pytest.mark.parametrize(
    ("record", "warning"),
    [
        (
            [ASK, YES | {"content": [{"type": "hologram", "of": "a cat"}]}],
            "1 parts have the unknown type 'hologram'",
        ),
        (openai_messages(CALL)[:2], "1 tool calls have no recorded result"),
        ([ASK, YES | {"content": ""}], "1 runs have no text in any step"),
        ({"messages": [ASK, YES], "response": {"error": "busy"}}, "1 replies are left out"),
        ({"previous_response_id": "gone", "input": TASK, "output": [YES]}, "1 runs lack their beginning"),
    ],
)
def test_what_could_not_be_read_is_counted(imported, record, warning):
    with pytest.warns(LabelWarning, match=warning):
        imported(record)


def test_a_refusal_gives_the_true_cause(imported, tmp_path):
    with pytest.raises(InputError, match=r"does not read, such as acme\.prompt"):
        imported(span(1, "chat", {"acme.prompt": TASK}))
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "")
    (tmp_path / "spans.pb").write_bytes(b"\x0a\x8f\x03\x12\xff")
    (tmp_path / "cut.eval").write_bytes((MADE / "inspect.eval").read_bytes()[:2000])
    for name, cause in (
        ("book.xlsx", "ZIP archive"),
        ("spans.pb", "binary file"),
        ("cut.eval", "cut or damaged"),
    ):
        with pytest.raises(InputError, match=cause):
            read_runs(tmp_path / name)


@pytest.mark.parametrize(
    "part",
    [
        {"inline_data": {"mime_type": "image/png", "data": PNG}, "text": None},
        {"inlineData": {"data": PNG}, "thoughtSignature": "x"},
        {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{PNG}"},
        {"type": "text", "text": f"See data:image/png;base64,{PNG}"},
        {"screenshot": PNG},
    ],
)
def test_image_data_never_becomes_text(imported, part):
    messages = openai_messages([("assistant", "", [("c", "look", {"at": PNG}, [part])])])
    assert "AAAA" not in imported(messages).model_dump_json()


def test_details_are_kept_and_an_empty_message_keeps_its_number(imported):
    messages = [ASK, YES | {"content": None}, ASK | {"content": ""}, YES | {"timestamp": 1_760_000_000}]
    about = {
        "question": TASK,
        "ground_truth": "Yes",
        "model": "m",
        "metadata": {"v": 2, "user_api_key": "s3cret"},
    }
    run = imported({"messages": messages, "label": {"step": 2}} | about)
    assert (run.source, run.steps[run.fault_step].time) == ("chat", "2025-10-09T08:53:20+00:00")
    assert run.meta == {"model": "m", "metadata": {"question": TASK, "ground_truth": "Yes", "v": 2}}


def test_requests_join_only_within_their_session(tmp_path):
    first, second = request_log(CALL)
    first["response"]["choices"][0]["message"] = first["response"]["choices"][0]["message"] | {
        "reasoning": "Hm."
    }
    lines = [
        line | {"session_id": name, "id": f"{name}{n}"}
        for n, line in enumerate((first, second))
        for name in "ab"
    ]
    runs = read_runs(write_lines(tmp_path / "log.jsonl", [*lines, second | {"session_id": "c", "id": "c"}]))
    assert [(run.id, len(run.steps), run.steps[0].thought) for run in runs] == [
        ("a0", 3, "Hm."),
        ("b0", 3, "Hm."),
        ("c", 3, ""),
    ]


def test_anthropics_stream_and_bedrocks_reasoning(imported):
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"text": piece}} for piece in ("Y", "es")),
    ]
    stream = "".join(f"event: x\ndata: {json.dumps(event)}\n\n" for event in events)
    assert transcript(imported({"messages": [ASK], "response": stream})) == [("assistant", "Yes")]
    parts = [{"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "x"}}}, {"text": "Yes"}]
    (step,) = imported(
        {"messages": [ASK], "response": {"output": {"message": YES | {"content": parts}}}}
    ).steps
    assert (step.thought, step.content) == ("Hm.", "Yes")


def test_a_claude_code_subagents_file_goes_inside_its_call(tmp_path):
    lines = claude_code(
        [("assistant", "", [("d", "Agent", {"subagent_type": "scout"}, "Open")]), ("assistant", "Yes", [])]
    )
    lines[5]["toolUseResult"] = {"agentId": "a1"}
    write_lines(tmp_path / "s.jsonl", [*lines, lines[1]])
    (folder := tmp_path / "s/subagents").mkdir(parents=True)
    write_lines(folder / "agent-a1.jsonl", [line | {"isSidechain": True} for line in claude_code(CALL)])
    (run,) = read_runs(tmp_path)
    assert [step.agent for step in run.steps] == ["assistant", "scout", "look", "scout", "Agent", "assistant"]


def test_openhands_older_events_in_a_file_each_and_swe_agent_without_tool_calls(tmp_path, imported):
    events = [
        {"source": "user", "action": "message", "args": {"content": TASK}},
        {"source": "agent", "action": "run", "args": {"command": "date", "thought": "Hm."}},
        {"source": "environment", "observation": "agent_state_changed", "content": ""},
        {"source": "agent", "observation": "run", "cause": 1, "content": "Sunday"},
    ]
    (folder := tmp_path / "talk/events").mkdir(parents=True)
    for number, event in enumerate(events):
        write_lines(folder / f"{number}.json", [event | {"id": number}])
    (run,) = read_runs(tmp_path / "talk")
    assert (run.id, transcript(run)) == ("talk", [("agent", 'Hm. run(command="date")'), ("run", "Sunday")])
    said = YES | {"content": "Hm.\n```\ndate\n```", "thought": "Hm.", "action": "date\n"}
    run = imported({"history": [ASK, said, ASK | {"content": "Sunday"}], "trajectory": []})
    assert transcript(run) == [("assistant", 'Hm. bash(command="date")'), ("bash", "Sunday")]


def test_a_users_own_importer(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from forewarn import Run\n"
        "def read(record, origin):\n"
        "    steps = [{'agent': 'bot', 'content': str(1 / record['n'])}]\n"
        "    return Run(id=origin.default_id, task=record['role'], steps=steps)\n"
        "def short(record): pass\n"
        "def wrong(record, origin): return 'text'\n"
    )
    write_lines(tmp_path / "in.jsonl", [{"role": "t", "n": 2}, {"role": "t", "n": 0}, {"role": "t"}])
    command = ["data", "import", "in.jsonl", "--format"]
    said = cli(*command, "mine.py:read", "--skip-bad").err
    assert "line 2: mine.py:read failed at its line 3 (ZeroDivisionError" in said and "KeyError: 'n'" in said
    assert transcript(read_runs(tmp_path / "runs.jsonl")[0]) == [("bot", "0.5")]
    for name, cause in (
        ("short", "(record, origin)"),
        ("wrong", "must return a Run"),
        ("none", "has no function"),
    ):
        assert cause in cli(*command, f"mine.py:{name}", code=2).err


def test_a_sheet_with_a_title_changes_only_what_it_fills(cli, tmp_path):
    own = Label(step=1, reason="a wrong number", origin="injected")
    write_runs(
        tmp_path / "in.jsonl", [make_run(name, label=own) for name in "abc"] + [make_run("d", fault=None)]
    )
    (tmp_path / "sheet.csv").write_text(
        "Review, week 3\n\nID;Decisive step;Reason;Owner\na;2;;kim\nb;;Better words;\nc;1;;\nd;;It gave up;\n"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        said = cli("data", "import", "in.jsonl", "--labels", "sheet.csv", "-o", "out.jsonl.gz").err
    assert "not read: owner" in said and "1 rows give a reason" in said
    a, b, c, d = read_runs(tmp_path / "out.jsonl.gz")
    assert (a.label.step, a.label.reason, a.label.origin, c.label) == (2, own.reason, "injected", own)
    assert (b.label.step, b.label.reason, d.meta) == (
        1,
        "Better words",
        {"outcome_note": {"reason": "It gave up"}},
    )
    assert (tmp_path / "out.jsonl.gz").read_bytes()[:2] == b"\x1f\x8b"
    assert "out.jsonl" in cli("data", "import", "in.jsonl", "-o", "out.csv", code=2).err


@pytest.mark.parametrize(
    "more",
    [
        {"source": "user", "action": "refund", "args": {}},
        {"epoch": 1, "target": "x"},
        {"eval": {}, "version": 2},
        {"history": [ASK | {"agent": "a"}]},
        {"type": "chat", "sessionId": "s", "uuid": "u"},
        {"run_type": "llm"},
        {"type": "AGENT", "trace_id": "t"},
        {"observations": []},
        {"output": "Yes"},
        {"output": YES},
    ],
)
def test_a_chat_with_any_other_fields_is_still_a_chat(imported, more):
    run = imported({"id": "a", "messages": [ASK, YES], "outcome": "fail", "label": {"step": 0}} | more)
    assert (run.id, run.outcome, run.fault_step, transcript(run)) == (
        "a",
        "failure",
        0,
        [("assistant", "Yes")],
    )


def test_rows_with_a_plain_answer_are_never_joined(tmp_path):
    rows = [{"messages": [ASK], "response": "Yes"}, {"messages": [ASK, YES, ASK], "response": "Yes"}]
    assert len(read_runs(write_lines(tmp_path / "log.jsonl", rows))) == 2


@pytest.mark.parametrize(
    "answer",
    [
        {"name": "Ann", "role": "engineer"},
        {"question": "Which?", "choices": ["a", "b"]},
        [["Paris", "France"], ["Rome", "Italy"]],
        [{"title": "One", "content": "x"}, {"title": "Two", "content": "y"}],
    ],
)
def test_a_models_own_json_is_its_text(imported, answer):
    text = json.dumps(answer)
    for record in ({"messages": [ASK], "response": text}, chat(1, [ASK], text)):
        assert transcript(imported(record)) == [("assistant", text)]


@pytest.mark.parametrize(("kind", "name"), [("chain", "look"), ("tool", "run_look")])
def test_a_traced_function_is_no_speaker_and_no_second_call(imported, kind, name):
    messages = openai_messages([("assistant", "", [("c", "look", {"day": 0}, "Open")])])
    function = span(2, name, raw(kind, {"args": [], "kwargs": {"day": 0}}, "Open"))
    run = imported(chat(1, [ASK], messages[1]), function, chat(3, messages, YES))
    assert transcript(run) == [("assistant", "look(day=0)"), ("look", "Open"), ("assistant", "Yes")]


def test_claude_codes_commands_and_queued_words_are_the_users(imported):
    def line(role, text, **more):
        return {
            "type": role,
            "uuid": text,
            "sessionId": "s",
            "message": {"role": role, "content": text},
        } | more

    queued = {
        "type": "attachment",
        "sessionId": "s",
        "attachment": {"type": "queued_command", "prompt": "Wait"},
    }
    command = line("user", "<command-name>/ask</command-name>")
    run = imported(command, line("user", TASK, isMeta=True), line("assistant", "Yes"), queued)
    assert (run.task, transcript(run)) == (TASK, [("assistant", "Yes"), ("user", "Wait")])


def test_a_failed_request_is_joined_to_its_retry(tmp_path):
    failed = {"request": {"messages": [ASK]}, "response": {"error": {"message": "Slow down"}}}
    retry = failed | {"response": {"choices": [{"message": YES}]}}
    (run,) = read_runs(write_lines(tmp_path / "log.jsonl", [failed, retry]))
    assert [step.content for step in run.steps] == ["Yes"]
