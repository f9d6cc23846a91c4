"""A run's system prompts and tools, gathered piece by piece from a log or from a live team."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any, Protocol

from forewarn.base.files.records import unpacked
from forewarn.runs.briefing import UNREADABLE_TOOLS, Briefing, GivenTools, Tool, readable_tools
from forewarn.runs.parts import first_of, text_of
from forewarn.runs.schema import Step

SYSTEM_KEYS = ("system", "system_prompt", "instructions", "systemInstruction", "system_instruction")
_CONFIG_KEYS = ("toolConfig", "tool_config", "config")


class Briefable(Protocol):
    """A live recording or the debugger's tape."""

    def brief(
        self, system: str | None = None, tools: GivenTools | None = None, agent: str | None = None
    ) -> None: ...


class Instructions:
    def __init__(self, notes: Counter[str] | None = None) -> None:
        self.notes = Counter[str]() if notes is None else notes
        """Counts what could not be read."""
        self._prompts: dict[str | None, str] = {}
        self._tools: dict[str, Tool] = {}

    def add_system(self, prompt: str, agent: str | None = None) -> None:
        """With no `agent`, all were told it. A prompt that changes between calls adds only its new lines."""
        earlier = filter(None, (self._prompts.get(None), self._prompts.get(agent)))
        known = {line for text in earlier for line in text.split("\n")}
        if (new := "\n".join(line for line in prompt.split("\n") if line not in known)).strip():
            self._prompts[agent] = "\n".join(filter(None, (self._prompts.get(agent), new)))

    def add_tools(self, given: Any) -> None:
        """A tool that is already known gains only the fields that it lacked."""
        tools, unreadable = readable_tools(given)
        if unreadable:
            self.notes[UNREADABLE_TOOLS] += unreadable
        for tool in tools:
            known = self._tools.get(name := tool["function"]["name"], tool)
            self._tools[name] = tool | known | {"function": tool["function"] | known["function"]}

    def add_tools_of(self, request: Mapping[str, Any]) -> None:
        """From a request to any chat API."""
        for holder in _holders(request):
            self.add_tools(holder.get("tools"))
            self.add_tools(holder.get("functions"))

    @property
    def system(self) -> str:
        """Where the agents' prompts differ, each stands under its agents' names."""
        owners: dict[str, list[str]] = {}
        for agent, prompt in self._prompts.items():
            if agent is not None:
                owners.setdefault(prompt, []).append(agent)
        named = [f"{', '.join(agents)}: {prompt}" for prompt, agents in owners.items()]
        return "\n\n".join(filter(None, [self._prompts.get(None), *(named if len(named) > 1 else owners)]))

    @property
    def tools(self) -> list[Tool]:
        return list(self._tools.values())

    @property
    def meta(self) -> dict[str, Any]:
        return Briefing("", self.system, self.tools).meta


def system_of(request: Mapping[str, Any]) -> str:
    """The prompt that a request to any chat API holds beside its messages."""
    given = next(filter(None, (first_of(holder, *SYSTEM_KEYS) for holder in _holders(request))), None)
    # A table holds a list of parts as JSON text, but a prompt may well be JSON itself.
    prompt = unpacked(given)
    if isinstance(prompt, Mapping):
        return text_of(first_of(prompt, "parts", "content", "text") or given)
    return text_of(prompt)


def opening_system(steps: Iterable[Step]) -> str:
    """The text of the leading system steps, for data sets whose labels count those as steps."""
    return "\n".join(step.content for step in takewhile(lambda step: step.agent == "system", steps))


def _holders(request: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    inner = (unpacked(request.get(key)) for key in _CONFIG_KEYS)
    return [request, *(holder for holder in inner if isinstance(holder, Mapping))]
