"""An ordinary tool loop on OpenAI's client. It knows nothing of Forewarn."""

import json
import zlib

from desk import TOOLS

MOST_TURNS, TEMPERATURE = 4, 0.7
SYSTEM = """You work at a help desk. First find the customer's tickets, then change the one that is meant.

Set Eve's ticket about a chair to high priority.
{"find_tickets": {"customer": "Eve"}}
[{"topic": "chair", "id": "T6"}, {"topic": "lamp", "id": "T2"}]
{"set_priority": {"id": "T6", "level": "high"}}

Max should take over the badge ticket from Ada.
{"find_tickets": {"customer": "Ada"}}
[{"topic": "door", "id": "T7"}, {"topic": "badge", "id": "T3"}, {"topic": "desk", "id": "T1"}]
{"assign_ticket": {"id": "T3", "staff": "Max"}}

Close Ben's screen ticket.
{"find_tickets": {"customer": "Ben"}}
[{"topic": "screen", "id": "T8"}, {"topic": "mouse", "id": "T5"}]
{"close_ticket": {"id": "T8"}}

Assign Uma's keyboard ticket to Ted.
{"find_tickets": {"customer": "Uma"}}
[{"topic": "cable", "id": "T4"}, {"topic": "keyboard", "id": "T9"}]
{"assign_ticket": {"id": "T9", "staff": "Ted"}}"""


def ask(client, model, messages, seed, temperature=TEMPERATURE):
    """One reply. The server holds it to the form of one call, and the first must be the lookup."""
    has_looked = any(message["role"] == "tool" for message in messages)
    return client.chat.completions.create(
        model=model,
        messages=messages,
        tools=TOOLS if has_looked else TOOLS[:1],
        tool_choice="required",
        parallel_tool_calls=False,
        temperature=temperature,
        seed=zlib.crc32(seed.encode()) % 2**30,
        max_tokens=48,
    )


def use(desk, call):
    try:
        return desk.call(call["name"], json.loads(call["arguments"]))
    except ValueError:
        # This ends the task, since the server would refuse a history that holds such a call.
        return "Stopped: the arguments are not JSON."


def work(request, next_message, run_tool):
    """Go on until a tool has changed a ticket, or the model stops calling tools."""
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": request}]
    for _ in range(MOST_TURNS):
        messages.append(message := next_message(messages))
        if not message.get("tool_calls"):
            break
        (call,) = message["tool_calls"]
        result = run_tool(call)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        if not result.startswith(("[", "Error")):
            break
    return messages
