"""What an agent is told before it acts: the task, the system prompt and the tools."""

import io
import json
import marshal
import pickle
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any

from pydantic import BaseModel

from forewarn.base.errors import InputError
from forewarn.base.files.plain import json_of
from forewarn.base.files.records import unpacked
from forewarn.runs.parts import first_of
from forewarn.runs.schema import Run, Step, ToolCall, text_key

Tool = dict[str, Any]
"""OpenAI's form. `annotations.readOnlyHint` is there if the schema says whether the tool writes."""
GivenTools = Iterable[Mapping[str, Any] | str]

_NO_LETTERS = re.compile(r"[\W\d_]+")
UNREADABLE_TOOLS = "tool definitions cannot be read, so they are left out; give a list of named schemas"

_SCHEMA_KEYS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "params_json_schema",
    "parametersJsonSchema",
    "parameters_json_schema",
)
_GEMINI_TYPE = re.compile(r'"type": "(?:OBJECT|ARRAY|STRING|INTEGER|NUMBER|BOOLEAN|NULL)"')
_STEP_FIELDS = itemgetter("agent", "content", "thought", "tool_call_id", "tool_calls")
_READ_FIELDS = {"agent", "content", "thought", "tool_calls", "tool_call_id", "error"}


class _ReadTool(dict[str, Any]):
    """A tool that is already in OpenAI's form, so that `readable_tools` does not parse it again."""


@dataclass(frozen=True)
class Briefing:
    task: str
    system: str = ""
    tools: Sequence[Tool] = ()

    @classmethod
    def checked(cls, task: object, system: object = None, tools: object = None) -> "Briefing":
        if not isinstance(task, str):
            raise InputError(f"the task must be text, not {type(task).__name__}")
        if not isinstance(system, str | None):
            raise InputError(f"the system prompt must be text, not {type(system).__name__}")
        read, unreadable = _stored_tools(tools) if isinstance(tools, list) else ([], 1)
        return cls(task, system or "", as_tools(tools) if unreadable else read)

    @classmethod
    def of(cls, run: Run) -> "Briefing":
        return cls.stored(run.task, run.meta)

    @classmethod
    def stored(cls, task: str, meta: Mapping[str, Any]) -> "Briefing":
        """A run's `meta` may hold anything, so what cannot be read is left out with a warning."""
        system, (tools, unreadable) = meta.get("system"), _stored_tools(meta.get("tools"))
        # These name no run, so that a file of such runs gives one warning.
        if system and not isinstance(system, str):
            warnings.warn("a run's meta.system is not text, so the auditor does not read it", stacklevel=1)
        if unreadable:
            warnings.warn(f"in a run's meta.tools, some {UNREADABLE_TOOLS}", stacklevel=1)
        return cls(task, system if isinstance(system, str) else "", tools)

    @property
    def meta(self) -> dict[str, Any]:
        """The system prompt and the tools, as a run's `meta` stores them."""
        fields = {"system": self.system, "tools": list(self.tools)}
        return {key: value for key, value in fields.items() if value}

    @property
    def keywords(self) -> dict[str, Any]:
        """`system` and `tools` as arguments of `judge`, marked so that the tools are not parsed again."""
        return self.meta | ({"tools": list(map(_ReadTool, self.tools))} if self.tools else {})

    def run(self, steps: Sequence[Step]) -> Run:
        """A run that holds nothing which the agent did not see."""
        return Run.model_construct(id="run", task=self.task, steps=list(steps), meta=self.keywords)


def prefix_keys(briefing: Briefing, steps: Sequence[Step]) -> list[int]:
    """A hash of the run with no step, and then after each step. It holds only within this process.

    A text remembers its own hash, so the steps that a caller has sent before cost little.
    """
    keys = [key := hash((briefing.task, briefing.system, _spelt(briefing.tools)))]
    for step in steps:
        # Every field, so that the key holds whichever of them a scorer reads. Attributes are slower.
        agent, content, thought, call_id, calls = _STEP_FIELDS(step.__dict__)
        key = hash((key, agent, content, thought, call_id))
        for call in calls:
            key = hash((key, _spelt((call.__dict__, call.__pydantic_extra__))))
        keys.append(key := hash((key, _spelt(extra))) if (extra := step.__pydantic_extra__) else key)
    return keys


def _spelt(value: Any) -> bytes | str:
    pickler = pickle.Pickler(spelt := io.BytesIO())
    # Much quicker than JSON. With no memo, equal values give equal bytes, and one that holds itself fails.
    pickler.fast = True
    try:
        pickler.dump(value)
    except Exception:
        return json_of(value)
    return spelt.getvalue()


def as_read(step: Step) -> Step:
    """Without the fields that a recording or a data set added, such as a verdict or a reward."""
    extra, calls = step.__pydantic_extra__, step.tool_calls
    if not ((extra and extra.keys() - _READ_FIELDS) or (calls and any(call.model_extra for call in calls))):
        return step
    calls = [ToolCall(name=call.name, arguments=call.arguments, id=call.id) for call in calls]
    fields = {key: value for key, value in step if key in _READ_FIELDS}
    return Step.model_validate(fields | {"tool_calls": calls})


def as_tools(given: object) -> list[Tool]:
    """From OpenAI's, Anthropic's, Gemini's, Bedrock's or MCP's form, or from bare names."""
    given = unpacked(given)
    if given is None or given == "":
        return []
    if not isinstance(given, list | tuple):
        raise InputError(f"tools must be a list of tool schemas, not {type(given).__name__}")
    return [_as_tool(tool, number) for number, item in enumerate(given) for tool in _declared(unpacked(item))]


def readable_tools(given: Any) -> tuple[list[Tool], int]:
    """Like `as_tools`, but it counts those that cannot be read and keeps the rest."""
    given = unpacked(given)
    if isinstance(given, list) and all(isinstance(tool, _ReadTool) for tool in given):
        return list(map(dict, given)), 0
    if given is None or given in ("", "null", {}):
        return [], 0
    if not isinstance(given, list | tuple | Mapping):
        return [], 1
    tools, unreadable = list[Tool](), 0
    for item in [given] if isinstance(given, Mapping) else given:
        try:
            tools += as_tools([item])
        except InputError:
            unreadable += 1
    return tools, unreadable


def _stored_tools(given: Any) -> tuple[list[Tool], int]:
    """Most runs have the same tools, and reading them takes longer than checking a short run."""
    try:
        tools, unreadable = _marshalled_tools(marshal.dumps(given))
    except ValueError:
        return readable_tools(given)
    return list(map(dict, tools)), unreadable


@lru_cache(16)
def _marshalled_tools(spelt: bytes) -> tuple[list[Tool], int]:
    return readable_tools(marshal.loads(spelt))


def _declared(item: Any) -> list[Any]:
    if isinstance(item, BaseModel):
        item = item.model_dump(by_alias=True, exclude_none=True)
    if not isinstance(item, Mapping):
        # Text that opens like JSON is a schema that was cut short, not a name.
        is_name = isinstance(item, str) and not item.lstrip().startswith(("{", "["))
        return [{"name": item} if is_name else item]
    if isinstance(group := first_of(item, "functionDeclarations", "function_declarations", "tools"), list):
        return group
    if "cachePoint" in item:
        return []
    # Gemini names a tool of its own by a key, as in {"googleSearch": {}}.
    if list(item.values()) == [{}] and not item.keys() & {"function", "toolSpec", "custom"}:
        return [{"name": next(iter(item))}]
    return [item]


def _as_tool(given: Any, number: int) -> Tool:
    if not isinstance(given, Mapping):
        raise InputError(f"tool {number} is {type(given).__name__}; give its schema as an object")
    inner = first_of(given, "function", "toolSpec", "custom")
    fields = {**given, **(inner if isinstance(inner, Mapping) else {})}
    # A tool that the provider runs may have a type and no name.
    name = fields.get("name") or (fields.get("type") if fields.get("type") != "function" else None)
    if not name or not isinstance(name, str):
        raise InputError(f"tool {number} has no name; give it one")
    function: dict[str, Any] = {"name": name}
    if fields.get("description"):
        function["description"] = str(fields["description"])
    if (parameters := _parameters(first_of(fields, *_SCHEMA_KEYS))) is not None:
        function["parameters"] = parameters
    tool: Tool = {"type": "function", "function": function}
    if (writes := _stated_writes(fields)) is not None:
        tool["annotations"] = {"readOnlyHint": not writes}
    return tool


def _parameters(schema: Any) -> dict[str, Any] | None:
    schema = unpacked(schema)
    if isinstance(schema, list) and all(isinstance(name, str) for name in schema):
        return {"type": "object", "properties": {name: {} for name in schema}}
    if not isinstance(schema, Mapping):
        return None
    # A copy in plain JSON, because a framework may change its own. Bedrock nests the schema.
    text = json_of(dict(schema))
    plain = json.loads(_GEMINI_TYPE.sub(lambda found: found[0].lower(), text))
    return _parameters(plain["json"]) if list(plain) == ["json"] else plain


def _stated_writes(fields: Mapping[str, Any]) -> bool | None:
    if isinstance(fields.get("writes"), bool):
        return fields["writes"]
    hints = fields.get("annotations")
    if isinstance(hints, BaseModel):
        hints = hints.model_dump(by_alias=True)
    if not isinstance(hints, Mapping):
        return None
    if isinstance(hints.get("readOnlyHint"), bool):
        return not hints["readOnlyHint"]
    return True if hints.get("destructiveHint") is True else None


def marks_of(briefing: Briefing) -> list[str]:
    """Hashes of the tools' names and of the system prompt. A live run has these, but no domain's name."""
    # Without punctuation, which an API may change in a name, or digits, which a prompt's date would.
    names = sorted(_NO_LETTERS.sub("", tool["function"]["name"]).casefold() for tool in briefing.tools)
    return [text_key(text) for text in (" ".join(names), _NO_LETTERS.sub("", briefing.system)) if text]
