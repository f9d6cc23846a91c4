"""Checks the arithmetic that an agent writes out, and where its numbers came from."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from forewarn.checks.calendar import ISO_DATE
from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.text import NUMBER, numbers_of, plain_number, quoted, words_of

_TERM = r"\({0,20}+[$€£]?(?:\d[\d,]{0,18}+(?:\.\d++)?+|\.\d++)%?\)*+"
_EQUATION = re.compile(
    rf"(?<![\w.,)%/*+×:-])(?<![/*+×x-] )(-?{_TERM}(?: ?[-+*/x×÷–] ?{_TERM}){{1,12}})"
    r" ?= ?[$€£]?(-?(?:\d[\d,]{0,18}(?:\.\d+)?|\.\d+))"
    r"(%?)(?![\d/]| ?[-+*/x×÷] ?[\d($]| \d+/\d)"
)
_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))")
_SPELLING = str.maketrans({"x": "*", "×": "*", "÷": "/", "–": "-", **dict.fromkeys("$€£,")})
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
}  # fmt: skip
_COUNTING = "zero one two three four five six seven eight nine ten eleven twelve".split()
_SPELT = {word: number for number, word in enumerate(_COUNTING)} | {
    "half": 2, "twice": 2, "double": 2, "pair": 2, "thrice": 3, "triple": 3, "third": 3, "quarter": 4,
    "fourth": 4, "fifth": 5, "dozen": 12, "fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50,
    "hundred": 100, "thousand": 1000,
}  # fmt: skip
# Units of time and percentages need no source.
_COMMON = {0, 1, 7, 12, 24, 52, 60, 100, 365}
_MOST_EQUATIONS = 20


def stated_numbers(text: str) -> list[float]:
    return numbers_of(text) + [float(_SPELT[word]) for word in words_of(text) if word in _SPELT]


def _value(node: Any) -> float:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    return -_value(node.operand) if isinstance(node, ast.UnaryOp) else float(node.value)


def _evaluated(expression: str) -> float | None:
    text = re.sub(r"(?<![\d.])([\d.]++)%", r"(\1/100)", expression.translate(_SPELLING))
    try:
        return _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, ZeroDivisionError, KeyError, AttributeError, OverflowError):
        return None


def _is_plain(equation: re.Match[str]) -> bool:
    """Whether it stands whole and can be read in only one way."""
    before, after = equation.string[: equation.start()][-3:], equation.string[equation.end() :][:4]
    digits = _THOUSANDS.sub("", equation[0].rstrip(","))
    unclear = re.search(r"\d,|\d{16}|\b0x|[1-9]\.\d00\b", digits) or ISO_DATE.search(digits)
    return not (unclear or re.search(r"[\d^%−–÷] ?$", before) or re.match(r"[A-Za-z]| \d{3}", after))


def _agrees(value: float, stated: str, percentages: bool) -> bool:
    """To the digits that are stated, rounded either way."""
    slack = 10.0 ** -len(stated.partition(".")[2])
    scales = (1, 100) if percentages else (1,)
    return any(abs(value * scale - float(stated.replace(",", ""))) < slack for scale in scales)


def check_sums(draft: Draft, memory: Memory, found: Findings) -> None:
    text = f"{draft.thought}\n{draft.said}"
    given = memory.task.read(stated_numbers)
    known, operands, results = {*given, *_COMMON}, list[float](), list[float]()

    def is_known(number: float) -> bool:
        percents = (number * 100, number * 100 - 100, 100 - number * 100)
        for spelt in (number, *(round(percent, 6) for percent in percents)):
            if spelt in known or any(source.holds_number(spelt) for source in memory.sources):
                return True
        return 0 < number < 1 and round(1 / number, 6) in known

    for equation in list(_EQUATION.finditer(text))[:_MOST_EQUATIONS] if "=" in text else ():
        if not _is_plain(equation) or (value := _evaluated(equation[1])) is None:
            continue
        if not _agrees(value, equation[2], "%" in equation[0]):
            found.flag("wrong sum", f"{quoted(equation[0])} is wrong: it comes to {plain_number(value)}")
        for written in NUMBER.findall(equation[1]):
            operands.append(number := numbers_of(written)[0])
            if not is_known(number):
                found.flag(
                    "unsourced number", f"the sum uses {quoted(written)}, which nothing before it gives"
                )
        known.add(abs(result := float(equation[2].replace(",", ""))))
        results.append(result)
        found.count("sums")
        for sign in set(equation[1].translate(_SPELLING)) & set("+-*/"):
            found.measure(f"sums with {sign}", 1)
    stated = set(numbers_of(draft.said))
    if not draft.calls and stated:
        found.measure("numbers with no source", sum(not is_known(number) for number in stated))
        _measure_use(given, stated, operands, results, memory, found)


def _measure_use(
    given: list[float],
    stated: set[float],
    operands: list[float],
    results: list[float],
    memory: Memory,
    found: Findings,
) -> None:
    """A sound solution to a word problem uses each given number about once, and each result in turn."""
    unused = [number for number in given if number not in stated and not memory.numbers_used[number]]
    found.measure("task's numbers", len(given))
    found.measure("task's numbers still unused", len(unused))
    if not operands:
        return
    used_before = {number for number in operands if memory.numbers_used[number]}
    found.measure("task's numbers used again", len(used_before.intersection(given)))
    found.measure("task's numbers used first", len(set(operands).intersection(given) - used_before))
    found.measure("results used", len(used_before.difference(given)))
    found.measure("most uses of an operand", max(memory.numbers_used[number] for number in operands))
    found.measure("operands", len(set(operands)))
    found.measure("result is negative", results[-1] < 0)
    found.measure("result's decimals", len(plain_number(results[-1]).partition(".")[2]))
    found.measure("result was already known", results[-1] in given or memory.numbers_used[results[-1]] > 0)
    if places := [given.index(number) for number in operands if number in given]:
        found.measure("earlier numbers skipped", sum(given.index(number) < max(places) for number in unused))
        found.measure("spread of the numbers used", max(places) - min(places))
    if memory.replies and (before := numbers_of(memory.replies[-1].text)):
        found.measure("last result is used", before[-1] in operands)
