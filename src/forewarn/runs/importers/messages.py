"""Converts one message of any chat API or framework to steps."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from forewarn.base.files.records import unpacked
from forewarn.runs.importers.dialects import gemini_cli, misplaced, pydantic_ai, responses, sharegpt, vercel
from forewarn.runs.parts import as_json, filled, first_of, part_text, text_of, tool_call, without_media
from forewarn.runs.schema import Step, ToolCall

_DIALECTS = (pydantic_ai, vercel, sharegpt, gemini_cli, responses, misplaced)
_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "gpt": "assistant",
    "developer": "system",
    "function": "tool",
    "tool-call": "assistant",
    "tool-response": "tool",
    "aimessagechunk": "assistant",
    "humanmessagechunk": "user",
    "toolmessagechunk": "tool",
} | {role: role for role in ("user", "assistant", "system", "tool")}
_PLAIN = ("user", "assistant", "system")
_CALL_KEYS = ("toolUse", "function_call", "functionCall")
_RESULT_KEYS = ("toolResult", "function_response", "functionResponse")
_RESULT_TYPES = ("tool_result", "tool_call_response", "tool-result", "tool-error")
_CALL_TYPES = ("tool_use", "tool_call", "tool-call", "toolCall", "function_call")
_SILENT = tuple("ModelClientStreamingChunk SelectSpeaker Selector UserInputRequested MemoryQuery".split())
_ITEMS = ("_call", "_call_output", "reasoning")
_ARGUMENTS = "arguments args input tool.args parameters action actions operation code queries".split()
_PERSON = re.compile(r"(user|human)([ _-]?proxy([ _-]?agent)?)?", re.IGNORECASE)
# These frameworks mark a tool's failure only by the words that they put in place of its result.
_AG2_FAILURE = "Error: "
_AGENTS_SDK_FAILURE = "An error occurred while running the tool."
_AG2_CODE_RESULT = re.compile(r"exitcode: -?\d+ \(execution (succeeded|failed)\)\nCode output:")

CODE_TOOL = "code_executor"


@dataclass
class Turn:
    """A step, with its author's role. The step's agent is that role until a name is known."""

    role: str
    step: Step
    fragment: bool = False
    """The Responses API lists each call and thought of one reply as an item of its own."""
    unknown: tuple[str, ...] = ()
    """The types of its parts that could not be read."""


def speaker_of(name: str) -> str:
    """Frameworks give the person an agent, with a name such as `user_proxy`."""
    return "user" if _PERSON.fullmatch(name) else name


def is_message(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    kind = str(value.get("type"))
    return (
        (isinstance(value.get("role"), str) and value["role"] != "")
        or ("lc" in value and "kwargs" in value)
        or (kind.lower() in _ROLES and bool(value.keys() & {"data", "content"}))
        or {"from", "value"} <= value.keys()
        or (value.get("kind") in ("request", "response") and "parts" in value)
        or ("source" in value and kind.partition("[")[0].endswith(("Message", "Event")))
        or ((kind.endswith(_ITEMS) or kind.startswith("mcp_")) and bool(value.keys() & {"call_id", "id"}))
    )


def has_known_role(value: Mapping[str, Any]) -> bool:
    """A model's own JSON may have a `role` too, such as a job's."""
    return is_role(first_of(value, "role", "from", "type"))


def is_role(name: Any) -> bool:
    return str(name).strip().lower() in _ROLES


def turns_of(message: Any, role: str = "user") -> list[Turn]:
    """`role` is for a message that states none."""
    if isinstance(message, str):
        message = {"content": message}
    elif isinstance(message, list) and len(message) == 2 and isinstance(message[0], str):
        message = {"role": message[0], "content": message[1]}
    if not isinstance(message, Mapping):
        raise TypeError(f"a message is {type(message).__name__}, not an object")
    text = message.get("content")
    if len(message) == 2 and text and isinstance(text, str) and message.get("role") in _PLAIN:
        # Most messages are this simple.
        return [Turn(message["role"], Step(agent=message["role"], content=without_media(text)))]
    for dialect in _DIALECTS:
        if dialect.matches(message):
            return [turn for item in dialect.messages(message) for turn in _turns(item, role)]
    return _turns(message, role)


def _turns(message: Mapping[str, Any], role: str) -> list[Turn]:
    kind = str(message.get("type") or "")
    # LangChain wraps the fields in one of these.
    if isinstance(inner := first_of(message, "kwargs", "data"), Mapping) and "content" not in message:
        named = str(message["id"][-1]) if isinstance(message.get("id"), list) and message["id"] else kind
        return turns_of(
            {"type": named.removesuffix("Message") if kind == "constructor" else kind, **inner}, role
        )
    if "role" not in message and kind.endswith(_ITEMS):
        turns = _from_parts([message], "assistant", "assistant")
        fragments = [Turn(turn.role, turn.step, True, turn.unknown) for turn in turns]
        return fragments + _hosted_result(message, kind)
    if "role" not in message and ("source" in message or kind.endswith("Message")):
        return _from_autogen(message, kind)
    if kind == "remove":
        return []
    stated = str(first_of(message, "role", "from") or (kind if kind.lower() in _ROLES else role)).strip()
    role = _ROLES.get(stated.lower(), "assistant")
    name = str(
        first_of(message, "name", "sender", "speaker") or (role if stated.lower() in _ROLES else stated)
    )
    return _from_chat(message, role, name)


def empty_turn(message: Mapping[str, Any]) -> list[Turn]:
    """An empty turn for a user's or assistant's message with no content. Bookkeeping gets none."""
    marked = {**message, "parts": None, "content": "-"}
    if isinstance(inner := first_of(message, "kwargs", "data"), Mapping) and "content" not in message:
        marked = {"type": message.get("type"), **inner, "content": "-"}
    elif message.get("kind") == "response":
        marked = {"role": "assistant", "content": "-"}
    is_speech = (
        "role" in marked or "from" in marked or str(marked.get("type")).lower() in (*_ROLES, "textmessage")
    )
    turns = turns_of(marked) if is_speech else []
    return [
        Turn(turn.role, Step(agent=turn.step.agent))
        for turn in turns[:1]
        if turn.role in ("user", "assistant")
    ]


def _from_chat(message: Mapping[str, Any], role: str, name: str) -> list[Turn]:
    if bundled := message.get("tool_responses"):
        results = [turn for result in bundled for turn in turns_of(result, "tool")]
        return [_failed(turn) if turn.step.content.startswith(_AG2_FAILURE) else turn for turn in results]
    content = first_of(message, "parts", "content", "refusal", "text", "value")
    parts = content if isinstance(content, list) else [text_of(content)]
    if role == "tool" and (error := message.get("error")):
        stated = error.get("message") if isinstance(error, Mapping) else error
        content, message = content or (stated is not True and stated) or "", {**message, "is_error": True}
    if role == "tool" and not any(_result(part) for part in parts):
        call_id = first_of(message, "tool_call_id", "id")
        return [_result_turn(name, content, call_id, _states_failure(message))]
    listed = [*(unpacked(message.get("tool_calls")) or ()), *(message.get("invalid_tool_calls") or ())]
    fields = {**(message.get("additional_kwargs") or {}), **message}
    # LangChain keeps a copy of a call there, in the older form.
    if legacy := message.get("function_call") or (not listed and fields.get("function_call")):
        listed.append(legacy)
    # AG2's group chat spells out the null beside a call.
    if listed and content == "None":
        parts = []
    thought = text_of(first_of(fields, "reasoning_content", "reasoning", "thought"))
    if blocks := message.get("thinking_blocks"):
        thought = thought or text_of(blocks)
    return _from_parts(parts, role, name, [_call(call) for call in listed], thought)


def _hosted_result(item: Mapping[str, Any], kind: str) -> list[Turn]:
    """In the Responses API, a tool that the provider ran has its call and its result in one item."""
    if "call_id" in item or not kind.endswith("_call"):
        return []
    failed = bool(item.get("error")) or item.get("status") == "failed"
    result = first_of(item, "error", "output", "outputs", "results", "status")
    return [_result_turn(None, "[image]" if kind.startswith("image") else result, item.get("id"), failed)]


def _from_parts(
    parts: Sequence[Any], role: str, name: str, listed: list[ToolCall] | None = None, thought: str = ""
) -> list[Turn]:
    results, calls, texts, thoughts = list[Turn](), [], [], [thought]
    rest: Sequence[Any] = []
    unknown, hosted = list[str](), list[Turn]()
    for index, part in enumerate(parts):
        if isinstance(part, str) and not results:
            texts.append(part)
            continue
        kind = str(part.get("type")) if isinstance(part, Mapping) else ""
        if result := _result(part):
            results.append(result)
        elif kind == "compaction":
            # The provider's summary of the history is read by the agent, and is not its speech.
            results += turns_of(text_of(part.get("content")), "system")
        elif results and role == "assistant":
            rest = parts[index:]
            break
        elif kind.endswith((*_CALL_TYPES, "_call")):
            calls.append(_call(part))
            # Inspect keeps the result of a tool that the provider ran in its call.
            if kind == "tool_use" and "result" in part:
                error = part.get("error")
                hosted.append(_result_turn(None, error or part["result"], part.get("id"), bool(error)))
        elif kind and (inner := first_of(part, *_CALL_KEYS)):
            calls.append(_call(inner))
        elif kind in ("thinking", "reasoning") or (kind and part.get("thought") is True):
            thoughts.append(
                text_of(first_of(part, "thinking", "reasoning", "text", "content", "summary", "value"))
                * (not part.get("redacted"))
            )
        elif kind and isinstance(reasoning := part.get("reasoningContent"), Mapping):
            thoughts.append(text_of((reasoning.get("reasoningText") or reasoning).get("text")))
        elif (text := part if isinstance(part, str) else part_text(part)) is not None:
            texts.append(text)
        else:
            texts.append(as_json(part))
            unknown.append(_type_of(part))
    step = Step(
        agent=name,
        content=without_media("\n".join(filter(None, texts))),
        thought="\n".join(filter(None, thoughts)),
        # LangChain lists a call both beside the content and in it.
        tool_calls=listed or calls,
    )
    has_text = step.content or step.thought or step.tool_calls
    own = [Turn(role, step, unknown=tuple(unknown))] if has_text else []
    if role != "assistant":
        return results + own
    # A result inside an assistant's message comes from a tool that the provider ran for that message.
    return own + hosted + results + (_from_parts(rest, role, name) if rest else [])


def _type_of(part: Any) -> str:
    if not isinstance(part, Mapping):
        return type(part).__name__
    return str(part.get("type") or next(iter(filled(part)), "empty"))[:40]


def _call(call: Mapping[str, Any]) -> ToolCall:
    inner = first_of(call, "function", "custom") or unpacked(call.get("value")) or {}
    # Inspect gives the function's name there.
    fields = {**call, **({"name": inner} if isinstance(inner, str) else inner)}
    name = first_of(fields, "name", "function_name", "toolName", "tool.name")
    if (arguments := first_of(fields, *_ARGUMENTS)) is None and "call_id" in call and not name:
        # A provider's own tool may have each argument as a field of its item.
        arguments = {key: call[key] for key in filled(call) if key not in ("type", "id", "call_id", "status")}
    call_id = first_of(fields, "call_id", "tool_call_id", "toolUseId", "toolCallId", "id")
    return tool_call(name or fields.get("type"), arguments, call_id)


def _result(part: Any) -> Turn | None:
    if not isinstance(part, Mapping):
        return None
    fields = part if str(part.get("type")).endswith((*_RESULT_TYPES, "_call_output")) else None
    if not isinstance(fields := fields or first_of(part, *_RESULT_KEYS), Mapping):
        return None
    call_id = first_of(fields, "call_id", "tool_use_id", "tool_call_id", "toolUseId", "toolCallId", "id")
    content = first_of(fields, "content", "response", "result", "output", "error", "value")
    if "toolCallId" in fields:
        content, fields = _vercel_output(content, fields)
    if isinstance(content, Mapping) and content.get("type") == "computer_screenshot":
        content = "[image]"
    # The Agents SDK saves a tool's `image` as the model's `input_image`.
    if isinstance(content, list) and str(fields.get("type")).endswith("_call_output"):
        content = [_as_returned(item) for item in content]
    turn = _result_turn(first_of(fields, "name", "toolName"), content, call_id, _states_failure(fields))
    return _failed(turn) if turn.step.content.startswith(_AGENTS_SDK_FAILURE) else turn


def _vercel_output(output: Any, fields: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """The SDK wraps a tool's output in its kind."""
    kind = str(output.get("type")) if isinstance(output, Mapping) else ""
    failed = kind in ("error-text", "error-json", "execution-denied") or fields.get("type") == "tool-error"
    if kind in ("text", "json", "content", "error-text", "error-json", "execution-denied"):
        output = first_of(output, "value", "reason", "text")
    return output, {"is_error": failed or fields.get("isError")}


def code_result(text: str) -> Turn | None:
    """AG2 sends what came of running code as an ordinary message, in its stock words."""
    found = _AG2_CODE_RESULT.match(text)
    return _result_turn(CODE_TOOL, text, None, found[1] == "failed") if found else None


def _as_returned(part: Any) -> Any:
    is_medium = isinstance(part, Mapping) and part.get("type") in ("input_image", "input_file")
    return {"type": part["type"].removeprefix("input_")} if is_medium else part


def _failed(result: Turn) -> Turn:
    return Turn("tool", result.step.model_copy(update={"error": True}))


def _states_failure(fields: Mapping[str, Any]) -> bool:
    return fields.get("is_error") is True or fields.get("status") == "error"


def _result_turn(name: Any, content: Any, call_id: Any, failed: bool) -> Turn:
    step = {"agent": str(name or "tool"), "content": without_media(text_of(content)), "tool_call_id": call_id}
    return Turn("tool", Step.model_validate(step | ({"error": True} if failed else {})))


def _from_autogen(message: Mapping[str, Any], kind: str) -> list[Turn]:
    content, name = message.get("content"), str(message.get("source") or "system")
    role = name if name in ("user", "system") else "assistant"
    if kind.startswith(_SILENT):
        return []
    if kind == "CodeExecutionEvent":
        result = message["result"]
        return [_result_turn(CODE_TOOL, result["output"], None, result.get("exit_code", 0) != 0)]
    if kind == "ThoughtEvent":
        return [Turn(role, Step(agent=name, thought=text_of(content)))]
    parts: list[Any] = content if isinstance(content, list) else [text_of(content)]
    if parts and all(isinstance(part, Mapping) and "call_id" in part for part in parts):
        return [
            _result_turn(part.get("name"), part["content"], part["call_id"], _states_failure(part))
            for part in parts
        ]
    if parts and all(isinstance(part, Mapping) and "arguments" in part for part in parts):
        return _from_parts([], role, name, [_call(part) for part in parts], message.get("thought") or "")
    # The summary only repeats the results before it, unless the agent formats them.
    if kind == "ToolCallSummaryMessage" and content == "\n".join(
        part["content"] for part in message.get("results", ())
    ):
        return []
    parts = [{"type": "image"} if isinstance(part, Mapping) and "data" in part else part for part in parts]
    return _from_parts(parts, role, name)


def whole_replies(turns: Iterable[Turn]) -> list[Turn]:
    """A reply is one step, however many items it came in."""
    whole: list[Turn] = []
    for turn in turns:
        last = whole[-1] if whole else turn
        same_speaker = last.role == turn.role == "assistant" and last.step.agent == turn.step.agent
        if whole and same_speaker and (last.fragment or turn.fragment):
            step = merged([last.step, turn.step], turn.step.agent)
            step = step.model_copy(update=last.step.model_extra)
            whole[-1] = Turn(
                "assistant", step, turn.fragment or bool(step.tool_calls), last.unknown + turn.unknown
            )
        else:
            whole.append(turn)
    return whole


def merged(parts: Sequence[Step], agent: str) -> Step:
    return Step(
        agent=agent,
        content="\n".join(part.content for part in parts if part.content),
        thought="\n".join(part.thought for part in parts if part.thought),
        tool_calls=[call for part in parts for call in part.tool_calls],
    )
