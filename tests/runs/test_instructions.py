"""Every importer keeps what the agents were told."""

import json

import pytest
from helpers import make_run, shared, transcript, write_lines

from forewarn import read_runs
from forewarn.runs import LabelWarning, masking
from forewarn.runs.instructions import Instructions
from forewarn.runs.redaction import Redactor

pytestmark = pytest.mark.filterwarnings("error::forewarn.runs.LabelWarning")

SCHEMA = {"type": "object", "properties": {"item": {"type": "string"}}}
NAMED = {"name": "price", "description": "Look it up."}
FUNCTION = NAMED | {"parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
TOLD = {"system": "Be brief.", "tools": [TOOL]}
TALK = [{"role": "user", "content": "Tea?"}, {"role": "assistant", "content": "Yes"}]
GEMINI = NAMED | {"parameters": {"type": "OBJECT", "properties": {"item": {"type": "STRING"}}}}
BEDROCK = {
    "tools": [{"toolSpec": NAMED | {"inputSchema": {"json": SCHEMA}}}, {"cachePoint": {"type": "default"}}]
}


def imported(tmp_path, *records):
    (run,) = read_runs(write_lines(tmp_path / "log.jsonl", records))
    return run


def span(number, attributes, parent=None):
    fields = {"trace_id": "1", "span_id": str(number), "parent_id": parent, "start_time": number}
    return fields | {"attributes": attributes}


def chat(reply="Yes"):
    answer = [{"role": "assistant", "content": reply}]
    return {"gen_ai.input.messages": json.dumps(TALK[:1]), "gen_ai.output.messages": json.dumps(answer)}


@pytest.mark.parametrize(
    "fields",
    [
        TOLD,
        {"system_prompt": "Be brief.", "functions": [FUNCTION]},
        {"system": [{"type": "text", "text": "Be brief."}], "tools": [NAMED | {"input_schema": SCHEMA}]},
        {"system": [{"text": "Be brief."}], "toolConfig": BEDROCK},
        {"system": json.dumps([{"text": "Be brief."}]), "toolConfig": json.dumps(BEDROCK)},
        {"instructions": "Be brief.", "tools": json.dumps([{"type": "function"} | FUNCTION])},
        {
            "systemInstruction": {"parts": [{"text": "Be brief."}]},
            "tools": [{"functionDeclarations": [GEMINI]}],
            "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}},
        },
        {"config": {"system_instruction": "Be brief.", "tools": [{"function_declarations": [GEMINI]}]}},
        {
            "messages": [
                {"role": "system", "content": "Be brief.", "functions": json.dumps([FUNCTION])},
                *TALK,
            ]
        },
        {
            "messages": TALK[:1],
            "response": {"instructions": "Be brief.", "tools": [TOOL], "output": TALK[1:]},
        },
    ],
)
def test_a_chat_keeps_them_in_any_apis_form(tmp_path, fields):
    run = imported(tmp_path, {"messages": TALK} | fields)
    assert (run.task, transcript(run), run.meta) == ("Tea?", [("assistant", "Yes")], TOLD)


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
            "gen_ai.tool.definitions": json.dumps([{"type": "function"} | FUNCTION]),
        },
        {"gen_ai.system_instructions": "Be brief.", "llm.tools.0.tool.json_schema": json.dumps(TOOL)},
        {"gen_ai.system_instructions": "Be brief.", "llm": {"tools": [{"tool": {"json_schema": TOOL}}]}},
        {"llm.invocation_parameters": json.dumps({"instructions": "Be brief.", "tools": [TOOL]})},
        {"gen_ai.system_instructions": "Be brief.", "llm.request.functions.0.parameters": json.dumps(SCHEMA)}
        | {f"llm.request.functions.0.{key}": value for key, value in NAMED.items()},
    ],
)
def test_a_trace_keeps_them_in_any_convention(tmp_path, attributes):
    run = imported(tmp_path, span(1, chat() | attributes))
    assert run.meta.pop("trace_id").endswith("1") and run.meta.pop("time")
    assert (run.task, transcript(run), run.meta) == ("Tea?", [("assistant", "Yes")], TOLD)


def test_a_trace_of_several_agents_names_each_prompt_and_joins_the_tools(tmp_path):
    def agent(number, name, tools):
        told = {"gen_ai.system_instructions": f"Be {name}.", "gen_ai.tool.definitions": json.dumps(tools)}
        own = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return span(number, own), span(number + 1, chat(name) | told, str(number))

    run = imported(tmp_path, *agent(1, "clerk", ["price"]), *agent(3, "buyer", [TOOL, "pay"]))
    assert run.meta["system"] == "clerk: Be clerk.\n\nbuyer: Be buyer."
    assert run.meta["tools"] == [TOOL, {"type": "function", "function": {"name": "pay"}}]


def test_atif_and_aftraj_keep_them(tmp_path):
    steps = [{"source": source, "message": "Be brief."} for source in ("system", "user", "agent")]
    agent = {"name": "lead", "tool_definitions": [TOOL]}
    assert imported(tmp_path, {"schema_version": "ATIF-v1.7", "agent": agent, "steps": steps}).meta == TOLD
    turns = [{"role": "system", "content": "Be brief."}, {"role": "solver", "content": "Yes"}]
    record = {"conv_id": "a", "domain": "d", "task": "t", "turns": turns, "tools": json.dumps([FUNCTION])}
    with pytest.warns(LabelWarning, match="no split"):
        run = imported(tmp_path, record)
    assert (run.meta, len(run.steps)) == (TOLD, 2)


def test_tau_benchs_policy_is_the_system_prompt_and_still_step_0(tmp_path):
    traj = [{"role": "system", "content": "Be brief."}, *TALK]
    run = imported(tmp_path, {"task_id": 3, "trial": 0, "reward": 1, "traj": traj})
    assert (run.id, run.meta) == ("log-3-0", {"system": "Be brief."})
    assert [step.agent for step in run.steps] == ["system", "user", "assistant"]


@pytest.mark.parametrize(
    ("name", "prompt", "tool"),
    [
        ("agentevals/tempo_export_with_batches.json", "Helm AI Agent", "helm_list_releases"),
        ("strands/openai_agents_openinference_live_spans.json", "math_specialist: You are", "add_numbers"),
        ("strands/openai_agents_genai_live_spans.json", "math_specialist: You are", "add_numbers"),
    ],
)
def test_real_traces_have_them(name, prompt, tool):
    (run,) = read_runs(shared("traces") / name)
    schemas = {item["function"]["name"]: item["function"].get("parameters") for item in run.meta["tools"]}
    assert prompt in run.meta["system"] and schemas[tool]["properties"]


@pytest.mark.parametrize(
    ("record", "count", "kept"),
    [
        ({"messages": TALK, "tools": [TOOL, 7, {"description": "?"}, '{"name": "cu']}, 3, [TOOL]),
        ({"messages": TALK, "tools": '[{"name": "cu'}, 1, None),
        (span(1, chat() | {"gen_ai.tool.definitions": '[{"name": "cu'}), 1, None),
        (span(1, chat() | {"llm.invocation_parameters": '{"tools": [{"na'}), 1, None),
    ],
)
def test_unreadable_tools_are_counted_and_the_rest_is_kept(tmp_path, record, count, kept):
    with pytest.warns(LabelWarning, match=f"{count} tool definitions cannot be read"):
        run = imported(tmp_path, record)
    assert (transcript(run), run.meta.get("tools")) == ([("assistant", "Yes")], kept)


def test_expected_calls_pass_through(tmp_path):
    calls = [{"name": "price", "arguments": {"item": "tea"}}]
    for given, kept in ((calls, calls), (json.dumps(calls), calls), ([], [])):
        assert imported(tmp_path, {"messages": TALK, "expected_calls": given}).meta == {
            "expected_calls": kept
        }
    with pytest.warns(LabelWarning, match="expected_calls that are not a list"):
        assert imported(tmp_path, {"messages": TALK, "expected_calls": "price"}).meta == {}


def test_a_changing_prompt_adds_its_new_lines_and_agents_share_a_heading():
    told = Instructions()
    for agent, prompt in (("a", "Sell.\nCart: 1"), ("b", "Buy."), ("a", "Sell.\nCart: 2"), ("c", "Buy.")):
        told.add_system(prompt, agent)
    assert told.system == "a: Sell.\nCart: 1\nCart: 2\n\nb, c: Buy."


def test_secrets_in_them_are_masked(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "a-key-of-no-known-shape")
    schema = {"properties": {"password": {"type": "string", "default": "opensesame"}}}
    tool = {"name": "login", "description": f"Ask ann@example.com for {key}", "parameters": schema}
    run = make_run(meta={"system": f"Use api_key={key}7 or {key}", "tools": [tool]})
    assert key not in str(masking.masked(run).meta)
    masked = Redactor(known=[key])(run).meta
    assert not any(secret in str(masked) for secret in (key, "opensesame", "ann@"))
    assert masked["tools"][0]["parameters"]["properties"]["password"]["type"] == "string"
