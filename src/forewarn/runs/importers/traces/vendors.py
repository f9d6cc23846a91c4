"""Attributes of MLflow, Langfuse, LangSmith, OpenLLMetry, Vercel and Weave, under OpenInference's names."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.parts import first_of

Values = dict[str, Any]
KIND = "openinference.span.kind"
_KINDS = {"generation": "LLM", "chat_model": "LLM", "llm": "LLM", "tool": "TOOL", "agent": "AGENT"}
_KINDS |= dict.fromkeys(("chain", "span", "workflow", "task"), "CHAIN")


def common(kind: Any, given: Any, made: Any, **more: Any) -> Values:
    """`more` has `metadata`, `model`, `tools`, `call_id`, `tool` and `agent`, where they are known."""
    fields = {
        KIND: _KINDS.get(str(kind).lower(), "UNKNOWN"),
        "input.value": _decoded(given),
        "output.value": _decoded(made),
        "metadata": more.get("metadata"),
        "llm.model_name": more.get("model"),
        "llm.tools": more.get("tools"),
        "tool_call.id": more.get("call_id"),
        "tool.name": more.get("tool"),
        "agent.name": more.get("agent"),
    }
    return {key: value for key, value in fields.items() if value is not None}


def _decoded(value: Any) -> Any:
    """These tools write even plain text as JSON."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _mlflow(values: Values) -> Values:
    return common(
        _decoded(values["mlflow.spanType"]),
        values.get("mlflow.spanInputs"),
        values.get("mlflow.spanOutputs"),
        model=_decoded(values.get("mlflow.llm.model")),
        tools=_decoded(values.get("mlflow.chat.tools")),
        call_id=_decoded(values.get("tool_call_id")),
    )


def _langfuse(values: Values) -> Values:
    own = {key.removeprefix("langfuse.observation."): value for key, value in values.items()}
    metadata = {
        key.rpartition("metadata.")[2]: _decoded(value) for key, value in own.items() if "metadata." in key
    }
    return langfuse_values(own | {"metadata": metadata, "model": own.get("model.name")})


def langfuse_values(observation: Values) -> Values:
    """Langfuse's LangChain handler lists the tools among the messages."""
    given, tools, metadata = unpacked(observation.get("input")), None, unpacked(observation.get("metadata"))
    if isinstance(given, list) and (tools := [item["content"] for item in given if _is_schema(item)]):
        given = [item for item in given if not _is_schema(item)]
    return common(
        observation["type"],
        given,
        observation.get("output"),
        metadata=metadata,
        model=first_of(observation, "model", "providedModelName"),
        tools=tools or None,
        call_id=metadata.get("tool_call_id") if isinstance(metadata, dict) else None,
    )


def _is_schema(item: Any) -> bool:
    if not (isinstance(item, dict) and item.get("role") == "tool" and "tool_call_id" not in item):
        return False
    return isinstance(content := item.get("content"), dict) and bool(
        content.keys() & {"function", "input_schema"}
    )


def _under(values: Values, prefix: str) -> Values:
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def _langsmith(values: Values) -> Values:
    return common(
        values["langsmith.span.kind"],
        values.get("gen_ai.prompt"),
        values.get("gen_ai.completion"),
        metadata=_under(values, "langsmith.metadata."),
    )


def _traceloop(values: Values) -> Values:
    kind, name = values["traceloop.span.kind"], values.get("traceloop.entity.name")
    given, made = (unpacked(values.get(f"traceloop.entity.{side}")) for side in ("input", "output"))
    # It records a Python call, or what LangChain handed to its callback.
    if isinstance(given, dict) and "kwargs" in given:
        given = (
            first_of(given, "inputs", "input_str")
            or given["kwargs"]
            or next(iter(given.get("args") or ()), None)
        )
    if isinstance(made, dict) and "kwargs" in made and "lc" not in made:
        made = first_of(made, "output", "outputs")
    node = values.get("traceloop.association.properties.langgraph_node")
    names = {"tool": name} if kind == "tool" else {"agent": name} if kind == "agent" else {}
    return common(kind, given, made, metadata={"langgraph_node": node} if node else None, **names)


def _vercel(values: Values) -> Values:
    metadata = _under(values, "ai.telemetry.metadata.")
    if "ai.toolCall.name" in values:
        given = first_of(values, "ai.toolCall.args", "ai.toolCall.input")
        made = first_of(values, "ai.toolCall.result", "ai.toolCall.output")
        return common(
            "tool", given, made, tool=values["ai.toolCall.name"], call_id=values.get("ai.toolCall.id")
        )
    if "ai.prompt.messages" not in values:
        # The span around all the steps of one call, which only repeats the last.
        return {KIND: "UNKNOWN", "metadata": metadata} if "gen_ai.input.messages" not in values else {}
    reply = {
        "role": "assistant",
        "content": first_of(values, "ai.response.text", "ai.response.object", "ai.result.text"),
        "reasoning": values.get("ai.response.reasoning"),
        "tool_calls": first_of(values, "ai.response.toolCalls", "ai.result.toolCalls"),
    }
    told = {"model": values.get("ai.model.id"), "tools": values.get("ai.prompt.tools")}
    return common("llm", values["ai.prompt.messages"], reply, metadata=metadata, **told)


def _weave(values: Values) -> Values:
    """Only some of its integrations say what kind of call it is."""
    given = {key: value for key, value in (values.get("inputs") or {}).items() if key != "self"}
    kind = values.get("weave.kind") or ("llm" if given.keys() & {"model", "contents"} else "chain")
    name = str(values["opName"]).rpartition("/")[2].partition(":")[0]
    return common(kind, given, values.get("output"), model=given.get("model"), **{str(kind): name})


_MARKS: dict[str, Callable[[Values], Values]] = {
    "mlflow.spanType": _mlflow,
    "langfuse.observation.type": _langfuse,
    "opName": _weave,
    "langsmith.span.kind": _langsmith,
    "traceloop.span.kind": _traceloop,
    **dict.fromkeys(("ai.operationId", "ai.prompt.messages", "ai.toolCall.name"), _vercel),
}


def translated(values: Values) -> Values:
    """Adds OpenInference's names for a vendor's attributes. Those that the span already has are kept."""
    if not (translate := next((translate for mark, translate in _MARKS.items() if mark in values), None)):
        return values
    added = translate(values)
    is_vague = added.get(KIND) in ("UNKNOWN", "CHAIN")
    if is_vague and "gen_ai.operation.name" in values and translate is not _langsmith:
        del added[KIND]
    return added | values
