"""Multi-hop lookup: follow a chain of relations through a directory of invented people."""

import random
from functools import partial

from forewarn.teams.practice.crew import Crew, Slot, ToolResult

PEOPLE = (
    "Adams Baker Carter Davis Evans Foster Garcia Harris Ito Jones Khan Lopez Miller Nelson "
    "Owen Patel Quinn Reed "
    "Silva Turner Vega Walker Young Zhang Brooks Chen Diaz Ellis Fisher Grant Hughes Kim Lewis "
    "Morgan Novak Porter"
).split()
RELATIONS = "manager mentor doctor lawyer coach landlord neighbor dentist tutor banker".split()


def related(directory: int, person: str, relation: str) -> str:
    others = [name for name in PEOPLE if name != person]
    return random.Random(f"{directory}/{person}").sample(others, len(RELATIONS))[RELATIONS.index(relation)]


def lookup(directory: int, person: str, relation: str) -> ToolResult:
    """The relation asked for, beside one more from the same page."""
    page = random.Random(f"{directory}/{person}/{relation}")
    extra = page.choice([other for other in RELATIONS if other != relation])
    entries = [f"{kind} {related(directory, person, kind)}" for kind in page.sample([relation, extra], 2)]
    return ToolResult(
        ", ".join(entries), [related(directory, person, relation), related(directory, person, extra)]
    )


def play(crew: Crew) -> tuple[str, str]:
    draw = crew.random
    directory = draw.getrandbits(32)
    person, asker = draw.sample(PEOPLE, 2)
    chain = draw.sample(RELATIONS, draw.choice([2, 2, 3]))
    path, expected = person, person
    for relation in chain:
        path = crew.phrase("lookup.hop", path=path, relation=relation)
        expected = related(directory, expected, relation)
    crew.task = crew.phrase("lookup.task", path=path, asker=asker)

    if crew.chance(0.4):
        start = Slot(person, swapped_entity=[asker], wrong_entity=draw.sample(PEOPLE, 1))
        person = crew.say("lead", "lookup.plan", person=start)["person"]
    bystander, earlier = asker, list[str]()
    for relation in chain:
        asked, (person, bystander) = crew.call(
            "worker",
            "lookup",
            partial(lookup, directory),
            person=Slot(
                person,
                swapped_entity=[bystander],
                stale_value=earlier[-1:],
                wrong_entity=draw.sample(PEOPLE, 1),
            ),
            relation=Slot(relation, wrong_entity=draw.sample(RELATIONS, 1), swapped_entity=chain),
        )
        earlier.append(asked["person"])
        if crew.chance(0.6):
            found = Slot(person, swapped_entity=[bystander], misreported_result=draw.sample(PEOPLE, 2))
            person = crew.say("reviewer", "lookup.report", relation=asked["relation"], person=found)["person"]
    stated = Slot(
        person, swapped_entity=[bystander], stale_value=earlier, misreported_result=draw.sample(PEOPLE, 1)
    )
    return crew.say("lead", "final", result=stated)["result"], expected
