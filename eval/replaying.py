"""Finished runs as requests to a model, and a server that gives each the reply that it once had."""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from aiohttp import web

from forewarn.base.errors import InputError
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing

Json = dict[str, Any]

MODEL = "replayed"
SLOW_CHUNKS, SLOW_SECONDS = 50, 5


def _message(step: Step, is_input: bool) -> Json:
    if step.tool_call_id:
        return {"role": "tool", "tool_call_id": step.tool_call_id, "content": step.content}
    role = "assistant" if not is_input else "system" if step.agent == "system" else "user"
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {
                "name": call.name,
                "arguments": call.arguments
                if isinstance(call.arguments, str)
                else json.dumps(call.arguments),
            },
        }
        for call in step.tool_calls
    ]
    optional = {
        "name": step.agent != role and step.agent,
        "reasoning_content": step.thought,
        "tool_calls": calls,
    }
    return {"role": role, "content": step.content} | {key: value for key, value in optional.items() if value}


@dataclass(frozen=True)
class Turn:
    run: int
    step: int
    request: Json
    reply: Json

    @property
    def name(self) -> str:
        return f"{self.run}-{self.step}"

    def body(self, pace: str = "") -> bytes:
        """`pace` is quick or slow, for a stream."""
        # The turn's name travels in `stop`, which gateways pass on.
        return json.dumps(self.request | {"stop": [f"{self.name}:{pace}"], "stream": bool(pace)}).encode()


def messages_of(run: Run, count: int) -> list[Json]:
    """The conversation after the run's first steps."""
    system = Briefing.of(run).system
    opening = [*[{"role": "system", "content": system}] * bool(system), {"role": "user", "content": run.task}]
    return [*opening, *map(_message, run.steps[:count], run.input_steps())]


def turns_of(runs: Sequence[Run]) -> Iterator[Turn]:
    for number, run in enumerate(runs):
        tools, messages = Briefing.of(run).tools, messages_of(run, len(run.steps))
        request = {"model": MODEL} | ({"tools": tools} if tools else {})
        for index, is_input in enumerate(run.input_steps()):
            if not is_input:
                at = len(messages) - len(run.steps) + index
                yield Turn(number, index, request | {"messages": messages[:at]}, messages[at])


def importing_from(checkout: Path | None) -> AbstractContextManager[object]:
    """Within it, a child process runs that checkout's Forewarn."""
    if checkout and not (checkout / "src" / "forewarn").is_dir():
        raise InputError(f"{checkout} is no checkout of Forewarn; give the folder that holds src")
    return patch.dict(os.environ, {"PYTHONPATH": str(checkout / "src")} if checkout else {})


def _deltas(reply: Json, pieces: int) -> Iterator[Json]:
    yield {"role": "assistant"}
    key = "content" if reply["content"] else "reasoning_content"
    text = reply.get(key, "")
    for piece in range(pieces):
        yield {key: text[len(text) * piece // pieces : len(text) * (piece + 1) // pieces]}
    for index, call in enumerate(reply.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index}]}


class Replayer:
    def __init__(self, turns: Sequence[Turn]) -> None:
        self._replies = {turn.name: turn.reply for turn in turns}
        self.open_streams = self.most_streams = 0

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        app = web.Application(client_max_size=10**8)
        app.router.add_post("/v1/chat/completions", self._answer)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            await web.SockSite(runner, listener, backlog=1024).start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            finally:
                await runner.cleanup()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        name, _, pace = (await request.json())["stop"][0].partition(":")
        reply, envelope = self._replies[name], {"id": name, "created": 0, "model": MODEL}
        finish = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in reply else "stop"}
        if not pace:
            return web.json_response(
                envelope | {"object": "chat.completion", "choices": [finish | {"message": reply}]}
            )
        choices = [
            {"index": 0, "delta": delta} for delta in _deltas(reply, SLOW_CHUNKS if pace == "slow" else 1)
        ]
        await (stream := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        self.open_streams += 1
        self.most_streams = max(self.most_streams, self.open_streams)
        for choice in [*choices, finish | {"delta": {}}]:
            chunk = envelope | {"object": "chat.completion.chunk", "choices": [choice]}
            await stream.write(f"data: {json.dumps(chunk)}\n\n".encode())
            if pace == "slow":
                await asyncio.sleep(SLOW_SECONDS / SLOW_CHUNKS)
        self.open_streams -= 1
        await stream.write(b"data: [DONE]\n\n")
        return stream
