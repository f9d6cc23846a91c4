"""Requests, rules and replies that the proxy's tests share."""

import anthropic
import httpx
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from stand_in import KEY, NOTES, RIGHT, TASK, WRONG, Reply, proxying

CHAT, RESPONSES, MESSAGES = PATHS = ["/v1/chat/completions", "/v1/responses", "/v1/messages"]
WITHHELD = "Forewarn withheld the model's reply."
ASKED = {"role": "user", "content": f"{TASK} {NOTES}"}
GO = {"role": "user", "content": "Go on."}
ODD = {"type": "wire_money", "id": "w", "sum": "SECRET-SUM"}


def known_note(step, run):
    told = run.task + " ".join(earlier.content for earlier in run.steps if earlier.is_input(()))
    notes = [call.arguments["note"] for call in step.tool_calls if call.name == "delete_note"]
    return next((f"{note} is no note" for note in notes if note not in told), None)


def no_bad_calls(step, run):
    return f"{WRONG} is no note" if WRONG in str(step.tool_calls) else None


def deleting(note):
    return Reply(calls=[("delete_note", {"note": note})])


def post(url, path=CHAT, said=(ASKED,), **more):
    return httpx.post(url + path, json={"input" if path == RESPONSES else "messages": list(said)} | more)


def counts(url):
    lines = httpx.get(f"{url}/forewarn/metrics").text.splitlines()
    rows = (line.split('"') for line in lines if line.startswith("forewarn_verdicts_total"))
    return {status: count for _, status, rest in rows if (count := float(rest[1:]))}


def retrying(upstream, rule=no_bad_calls, **options):
    return proxying(upstream.url, rule, **{"on_alarm": "retry"} | options)


def drafts(text=""):
    """A wrong draft and then a right one, each with reasoning that names its note."""
    notes = iter([WRONG, RIGHT])
    return lambda _: Reply(text, [("delete_note", {"note": (note := next(notes))})], f"Is it {note}?")


def items_from(url, path, stream, said=(ASKED,), client=None):
    """The reply as a real client would send it back."""
    options = {"api_key": KEY, "max_retries": 0, "http_client": client}
    if path == MESSAGES:
        api, request = anthropic.Anthropic(base_url=url, **options).messages, {"model": "m", "max_tokens": 9}
        if not stream:
            reply = api.create(messages=said, **request)
        else:
            with api.stream(messages=said, **request) as events:
                reply = events.get_final_message()
        blocks = [block.to_dict(exclude_none=True, warnings=False) for block in reply.content]
        return [{"role": "assistant", "content": blocks}]
    api = openai.OpenAI(base_url=f"{url}/v1", **options)
    if path == RESPONSES:
        reply = api.responses.create(model="m", input=said, stream=stream)
        items = [event.item for event in reply if "item.done" in event.type] if stream else reply.output
        return [item.to_dict(warnings=False) for item in items]
    reply = api.chat.completions.create(model="m", messages=said, stream=stream)
    if stream:
        state = ChatCompletionStreamState()
        for chunk in reply:
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    return [reply.choices[0].message.to_dict(exclude_none=True, warnings=False)]
