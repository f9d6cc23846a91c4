"""A help desk: its tools, generated requests, and the state that each request should leave behind."""

import copy
import json
import random
from dataclasses import dataclass

CUSTOMERS = """Maya Omar Lena Ravi Nora Felix Ines Hugo Tara Yusuf Clara Ivan Rosa Theo Leila Marco Anya Kofi
Vera Diego Hana Oscar Priya Bruno""".split()
STAFF = "Sam Alex Kim Jo Lee Pat".split()
LEVELS = ("low", "high")
# Each topic, as the desk files it and as a colleague might put it.
TOPICS = {
    "printer": "printing",
    "password": "passwords",
    "invoice": "a bill",
    "laptop": "a laptop",
    "email": "emails",
    "refund": "getting money back",
    "wifi": "the wireless network",
    "phone": "a phone",
    "delivery": "a late parcel",
    "license": "licensing",
    "backup": "backups",
    "calendar": "the calendar",
}
REQUESTS = {
    "close_ticket": ("Close {ticket}.", "Please close {ticket}.", "We have solved {ticket}, so close it."),
    "assign_ticket": (
        "Assign {ticket} to {staff}.",
        "Give {ticket} to {staff}.",
        "{staff} should take over {ticket}.",
    ),
    "set_priority": (
        "Set {ticket} to {level} priority.",
        "Make {ticket} {level} priority.",
        "The priority of {ticket} should be {level}.",
    ),
}


def _tool(name, description, **parameters):
    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


_TEXT = {"type": "string", "maxLength": 12}
TOOLS = [
    _tool("find_tickets", "List a customer's tickets.", customer=_TEXT),
    _tool("close_ticket", "Close a ticket.", id=_TEXT),
    _tool("assign_ticket", "Give a ticket to a member of staff.", id=_TEXT, staff=_TEXT),
    _tool("set_priority", "Set a ticket's priority.", id=_TEXT, level={"type": "string", "enum": LEVELS}),
]


@dataclass(frozen=True)
class Task:
    id: str
    request: str
    tickets: dict
    reference: dict
    """The one change that it needs. Only the grading reads this."""


class Desk:
    def __init__(self, task):
        self.task, self.tickets = task, copy.deepcopy(task.tickets)

    @property
    def is_changed(self):
        return self.tickets != self.task.tickets

    @property
    def is_right(self):
        (wanted := Desk(self.task)).call(**self.task.reference)
        return self.tickets == wanted.tickets

    def call(self, name, arguments):
        if name not in (tool["function"]["name"] for tool in TOOLS):
            return "Error: there is no such tool."
        try:
            return getattr(self, name)(**arguments)
        except KeyError:
            return "Error: there is no such ticket."
        except (TypeError, AttributeError):
            return "Error: invalid arguments."

    def find_tickets(self, customer):
        own = [(id, ticket) for id, ticket in self.tickets.items() if ticket["customer"] == customer.title()]
        return json.dumps([{"topic": ticket["topic"], "id": id} for id, ticket in own])

    def close_ticket(self, id):
        self.tickets[id]["open"] = False
        return "Closed."

    def assign_ticket(self, id, staff):
        self.tickets[id]["staff"] = staff.title()
        return "Assigned."

    def set_priority(self, id, level):
        self.tickets[id]["level"] = level
        return "Set."


def make_task(name):
    draw = random.Random(name)
    numbers, tickets = iter(draw.sample(range(10, 100), 8)), {}
    for customer in draw.sample(CUSTOMERS, 2):
        for topic in draw.sample(list(TOPICS), draw.randint(2, 3)):
            tickets[f"T{next(numbers)}"] = {"customer": customer, "topic": topic, "open": True}
    id, tool = draw.choice(list(tickets)), draw.choice(list(REQUESTS))
    customer, topic = tickets[id]["customer"], tickets[id]["topic"]
    ticket = draw.choice(
        (
            f"{customer}'s {topic} ticket",
            f"the {topic} ticket from {customer}",
            f"{customer}'s ticket about {TOPICS[topic]}",
        )
    )
    values = {"staff": draw.choice(STAFF), "level": draw.choice(LEVELS)}
    wording = draw.choice(REQUESTS[tool])
    arguments = {"id": id} | {key: value for key, value in values.items() if f"{{{key}}}" in wording}
    return Task(
        name, wording.format(ticket=ticket, **values), tickets, {"name": tool, "arguments": arguments}
    )


def make_tasks(counts):
    """So many for each split, in order. No request occurs twice, in one split or across them."""
    splits, seen = {}, set()
    for split, count in counts.items():
        splits[split], number = [], 0
        while len(splits[split]) < count:
            task, number = make_task(f"{split}-{number}"), number + 1
            if task.request not in seen:
                seen.add(task.request)
                splits[split].append(task)
    return splits
