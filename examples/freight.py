"""A LangGraph team that books freight, for `forewarn loop`. Run this file to print its tasks.

The agents are simulated. Each reads the messages before it, and one time in ten gets one value wrong.
When a gate sends a draft back, it ignores the feedback and slips three times in ten.
"""

import json
import random
import re
import sys
import zlib

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from forewarn.adapters.langgraph import replayable

CITIES = "Leeds Porto Lyon Graz Turin Ghent Malmo Cork Basel Split Riga Bilbao Gdansk Bergen".split()
CARRIERS = "Norvik Altair Corvus Halden Meridian Osprey Tamsin Vega Lindqvist Brisa".split()
GOODS = "tiles glass paper olives lamps rope honey bolts".split()
SLIP, SLIP_ON_RETRY = 0.1, 0.3


def offers(origin, destination):
    draw = random.Random(f"{origin}/{destination}")
    # Faster carriers cost more.
    days, rates = sorted(draw.sample(range(3, 15), 3)), sorted(draw.sample(range(12, 60), 3), reverse=True)
    listed = list(zip(draw.sample(CARRIERS, 3), days, rates, strict=True))
    return draw.sample(listed, 3)


def quotes(origin: str, destination: str) -> str:
    """List the carriers on a route."""
    return "; ".join(
        f"{name}: {days} days, {rate} a crate" for name, days, rate in offers(origin, destination)
    )


def book(carrier: str, crates: int, rate: int) -> str:
    """Book a carrier."""
    return (
        f"Booking {1000 + zlib.crc32(f'{carrier}{crates}'.encode()) % 9000} confirmed, total {crates * rate}."
    )


def cheapest_in_time(listed, deadline):
    return min(listed, key=lambda offer: (offer[1] > deadline, offer[2]))


def heard(state, pattern):
    """The values in the latest message that fits."""
    found = (re.search(pattern, message.content) for message in reversed(state["messages"]))
    if not (match := next(filter(None, found), None)):
        return None
    return {key: int(value) if value.isdigit() else value for key, value in match.groupdict().items()}


def slipped(values, config):
    chance = SLIP_ON_RETRY if config["configurable"].get("forewarn_feedback") else SLIP
    if random.random() >= chance:
        return values
    key = random.choice(list(values))
    if isinstance(right := values[key], int):
        others = [number for number in range(max(1, right - 9), right + 10) if number != right]
    else:
        others = [name for name in (CITIES if right in CITIES else CARRIERS) if name != right]
    return values | {key: random.choice(others)}


def agent(read, say):
    """`say` is a message's template, or the tool to call."""

    def node(state, config):
        if config["configurable"].get("forewarn_feedback"):
            state = {"messages": state["messages"][:-1]}
        if not (values := read(state)):
            return {"messages": [AIMessage("I cannot go on.")]}
        values = slipped(values, config)
        if isinstance(say, str):
            return {"messages": [AIMessage(say.format(**values))]}
        call = {"name": say.__name__, "args": values, "id": say.__name__}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    return node


def request(state):
    return heard(
        state,
        r"(?P<crates>\d+) crates of \w+ from (?P<origin>\w+) to (?P<destination>\w+) within (?P<days>\d+)",
    )


def route(state):
    return heard(state, r"Order: \d+ crates, (?P<origin>\w+) to (?P<destination>\w+)")


def choice(state):
    listed = re.findall(r"(\w+): (\d+) days, (\d+)", state["messages"][-1].content)
    if not (listed and (order := heard(state, r"Order: .* (?P<days>\d+) days"))):
        return None
    name, _, rate = cheapest_in_time(
        [(name, int(days), int(rate)) for name, days, rate in listed], order["days"]
    )
    return {"carrier": name, "rate": rate}


def booking(state):
    order, pick = (
        heard(state, r"Order: (?P<crates>\d+)"),
        heard(state, r"Take (?P<carrier>\w+) at (?P<rate>\d+)"),
    )
    return order and pick and {"carrier": pick["carrier"], **order, "rate": pick["rate"]}


def receipt(state):
    return heard(state, r"Booking (?P<reference>\d+) confirmed, total (?P<total>\d+)")


def build_graph():
    nodes = {
        "intake": agent(request, "Order: {crates} crates, {origin} to {destination}, in {days} days."),
        "dispatcher": agent(route, quotes),
        "market": ToolNode([quotes]),
        "buyer": agent(choice, "Take {carrier} at {rate} a crate."),
        "clerk": agent(booking, book),
        "carrier": ToolNode([book]),
        "reporter": agent(receipt, "Shipped under booking {reference}, for {total} in all."),
    }
    return StateGraph(MessagesState).add_sequence(list(nodes.items())).add_edge(START, "intake").compile()


def check(run):
    return re.findall(r"\d+", run.steps[-1].content) == run.answer.split()


def team():
    return replayable(build_graph, check, safe_tools=["quotes", "book"])


def tasks(count, seed=0):
    draw = random.Random(seed)
    for _ in range(count):
        (origin, destination), crates = draw.sample(CITIES, 2), draw.randint(2, 40)
        listed = offers(origin, destination)
        days = draw.randint(min(offer[1] for offer in listed), 15)
        carrier, _, rate = cheapest_in_time(listed, days)
        yield {
            "task": f"Ship {crates} crates of {draw.choice(GOODS)} from {origin} to {destination} "
            f"within {days} days, as cheaply as you can.",
            "answer": " ".join(re.findall(r"\d+", book(carrier, crates, rate))),
        }


if __name__ == "__main__":
    for task in tasks(int(sys.argv[1]) if len(sys.argv) > 1 else 1200):
        print(json.dumps(task))
