"""Maths: work a word problem with a calculator, one operation at a time."""

import ast
import operator
from collections.abc import Callable
from fractions import Fraction

from forewarn.teams.practice.crew import Crew, Slot, ToolResult, Values

_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
THINGS = "pens coins stamps books apples tickets marbles cards shells bricks eggs beads".split()
AMOUNTS = range(3, 30)
OPERATORS = "+-*"


def evaluate(node: ast.expr, variables: dict[str, int]) -> Fraction:
    match node:
        case ast.Constant(value=int() | float() as number):
            return Fraction(str(number))
        case ast.Name(id=name) if name in variables:
            return Fraction(variables[name])
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -evaluate(operand, variables)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return evaluate(operand, variables)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](evaluate(left, variables), evaluate(right, variables))
    raise ValueError(f"unsupported expression: {ast.unparse(node)}")


def number_text(number: Fraction) -> str:
    return f"{float(number):.4f}".rstrip("0").rstrip(".")


def calculator(expression: str) -> ToolResult:
    try:
        result = number_text(evaluate(ast.parse(expression, mode="eval").body, {}))
    except (SyntaxError, ValueError, ZeroDivisionError):
        return ToolResult("Error: cannot evaluate that.", "0")
    return ToolResult(result, result)


def as_expression(values: Values) -> Values:
    return {"expression": f"{values['left']} {values['operator']} {values['right']}"}


def play(crew: Crew) -> tuple[str, str]:
    draw = crew.random
    name, things = crew.phrase("person"), draw.choice(THINGS)
    start = draw.randint(30, 99)
    unrelated, *amounts = draw.sample(AMOUNTS, 1 + draw.choice([1, 2, 2, 2, 3, 3]))
    expected, changes = start, []
    for amount in amounts:
        fitting = "+" + ("-" if expected > amount else "") + ("*" if expected < 150 else "")
        operator = draw.choice(fitting)
        expected = int(calculator(f"{expected}{operator}{amount}").value)
        changes.append((operator, amount))
    sentences = [crew.phrase(f"maths.{operator}", name=name, amount=amount) for operator, amount in changes]
    sentences.insert(draw.randint(0, len(sentences)), crew.phrase("maths.aside", name=name, amount=unrelated))
    opening = crew.phrase("maths.start", name=name, amount=start, things=things)
    crew.task = " ".join([opening, *sentences, crew.phrase("maths.question", name=name, things=things)])

    total, earlier = str(start), list[str]()
    for operator, amount in changes:
        used, result = crew.call(
            "worker",
            "calc",
            calculator,
            arguments=as_expression,
            left=Slot(total, wrong_value=crew.similar(total), stale_value=earlier[-1:]),
            operator=Slot(operator, wrong_operator=OPERATORS),
            right=Slot(amount, wrong_value=draw.sample(AMOUNTS, 2), swapped_value=[unrelated, *amounts]),
        )
        earlier.append(used["left"])
        total = result
        if crew.chance(0.5):
            stated = Slot(total, misreported_result=crew.similar(total), stale_value=earlier[-1:])
            total = crew.say("reviewer", "maths.report", result=stated)["result"]
    stated = Slot(total, misreported_result=crew.similar(total), stale_value=earlier)
    return str(crew.say("lead", "final", result=stated)["result"]), str(expected)
