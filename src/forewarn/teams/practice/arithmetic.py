"""The calculator tool. It walks a syntax tree, so it never executes its input."""

import ast
import operator
from collections.abc import Callable
from fractions import Fraction

from forewarn.teams.practice.crew import ToolResult

_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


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
