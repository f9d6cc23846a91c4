"""Code with tests: find the failing function of a module, rewrite it, and report the tests."""

import ast
from functools import partial

from forewarn.teams.practice.crew import Crew, Slot, ToolResult, Values
from forewarn.teams.practice.maths import evaluate

FUNCTIONS = "tax fee score bonus scale shift cost level price weight rank delay".split()
CONSTANTS = range(2, 60)
OPERATORS = "+-*/"
TEST_INPUTS = (1, 7, 20)


def source(name: str, operator: str, constant: int) -> str:
    return f"def {name}(x): return x {operator} {constant}"


def passes(code: str, reference: str) -> bool:
    def outputs(function: str) -> list[object]:
        match ast.parse(function).body:
            case [ast.FunctionDef(body=[ast.Return(value=ast.expr() as returned)])]:
                return [evaluate(returned, {"x": x}) for x in TEST_INPUTS]
        raise ValueError(f"expected a function that returns one expression: {function}")

    return outputs(code) == outputs(reference)


def run_tests(module: dict[str, str], references: dict[str, str]) -> ToolResult:
    verdicts = {name: "passed" if passes(module[name], references[name]) else "failed" for name in module}
    return ToolResult(", ".join(f"{name} {verdict}" for name, verdict in verdicts.items()), verdicts)


def write(code: str) -> ToolResult:
    ast.parse(code)
    return ToolResult(f"Wrote {len(code)} bytes.", code)


def as_code(values: Values) -> Values:
    return {"code": source(**values)}


def play(crew: Crew) -> tuple[str, str]:
    draw = crew.random
    names = draw.sample(FUNCTIONS, 2)
    bug, *constants = draw.sample(CONSTANTS, 3)
    specs = {
        name: (draw.choice(OPERATORS), constant) for name, constant in zip(names, constants, strict=True)
    }
    references = {name: source(name, *spec) for name, spec in specs.items()}
    broken = draw.choice(names)
    module = {name: references[name] for name in draw.sample(names, 2)} | {
        broken: source(broken, specs[broken][0], bug)
    }
    first, second = (
        crew.phrase(f"code.{operator}", name=name, constant=constant)
        for name, (operator, constant) in specs.items()
    )
    crew.task = crew.phrase("code.task", first=first, second=second)

    _, verdicts = crew.call("reviewer", "run_tests", partial(run_tests, module, references))
    target = next(name for name, verdict in verdicts.items() if verdict == "failed")
    if crew.chance(0.8):
        target = crew.say("reviewer", "code.diagnosis", name=Slot(target, misread_verdict=names))["name"]
    operator, constant = specs[target]
    constant_slot = partial(Slot, swapped_value=constants, wrong_value=draw.sample(CONSTANTS, 2))
    if crew.chance(0.5):
        constant = crew.say("lead", "code.plan", name=target, constant=constant_slot(constant))["constant"]
    written, code = crew.call(
        "coder",
        "write",
        write,
        arguments=as_code,
        name=Slot(target, swapped_entity=names),
        operator=Slot(operator, wrong_operator=OPERATORS),
        constant=constant_slot(constant),
    )
    module = module | {written["name"]: code}
    if crew.chance(0.6):
        _, verdicts = crew.call("reviewer", "run_tests", partial(run_tests, module, references))
    stated = Slot(written["name"], swapped_entity=names, wrong_entity=draw.sample(FUNCTIONS, 1))
    fixed = crew.say("lead", "code.final", name=stated)["name"]
    working = all(passes(module[name], references[name]) for name in names)
    return f"{fixed} {'fixed' if working else 'broken'}", f"{broken} fixed"
