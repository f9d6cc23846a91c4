"""Reading the answer or code in a solver's final reply, and checking it against the problem."""

import re
import textwrap

from forewarn.teams.graders import COMPARISONS, answer_key
from forewarn.teams.problems import Kind, Problem, last_boxed
from forewarn.teams.sandbox import Sandbox

_STATED = re.compile(r"\banswer\b[ *]*(:|is\b:?)(?:[\s*]|\\\[|\$\$)*(.+)", re.IGNORECASE)
_OTHERS = re.compile(r"(?:['\u2019]s|\b(?:your|their|his|her))(?: \w+)? $", re.IGNORECASE)
_OPTION = re.compile(r"\b(?i:option|choice|choose)(?: is)?[ :(*]+([A-Z])(?![\w'])")
_UNIT_POWER = re.compile(r"(?<=[a-z}])\^\{?[23]\}?")
_NEEDS_ALGEBRA = re.compile(r"\\(?!text|boxed)[a-z]{2}|\^")
_LETTER = re.compile(r"(?:(?:option|choice)\b|\\text\w*|[\s\\$(*`\[{])*([a-z])(?![\w'])(.*)", re.IGNORECASE)
_FENCED = re.compile(r"```[ \t]*(\w*)[^\n`]*\n(.*?)(?:```|\Z)", re.DOTALL)
_DEFINED = re.compile(r"^(?:def|class) (\w+)", re.MULTILINE)
_FUTURE = re.compile(r"^from __future__ .*$", re.MULTILINE)


def is_solved(problem: Problem, reply: str, sandbox: Sandbox | None = None) -> bool | None:
    """None if the problem has no answer, or is code and there is no sandbox. Call it from the main thread."""
    if problem.kind == "code":
        return None if sandbox is None else sandbox.passes(_program(problem, reply))
    if problem.answer is None:
        return None
    stated = _stated(reply, problem.kind)
    if problem.kind == "choice":
        return _letter(stated or reply.strip()) == problem.answer
    if problem.kind == "number" and not _NEEDS_ALGEBRA.search(stated):
        return COMPARISONS["numeric"](stated or reply, problem.answer)
    bare = re.sub(r"\\[$()\[\]]|[$*]{2}|\$", "", stated).strip(" .")
    given = f"\\boxed{{{bare}}}" if bare else reply
    return bool(
        COMPARISONS["math-verify"](given, problem.answer)
        or COMPARISONS["exact"](bare or reply, problem.answer)
    )


def proposed_answer(problem: Problem, reply: str) -> str | None:
    """The answer to count in a vote. None for code, or if no option or expression is stated."""
    stated = _stated(reply, problem.kind)
    if problem.kind == "number" and not _NEEDS_ALGEBRA.search(stated):
        return answer_key(stated or reply)
    if problem.kind == "choice":
        return _letter(stated or reply.strip())
    return re.sub(r"[\s$*]", "", stated).rstrip(".") if stated and problem.kind != "code" else None


def _stated(reply: str, kind: Kind) -> str:
    """The last box or "Answer:" line, whichever comes later. "This answer is helpful" states none."""
    lines = [
        found
        for found in _STATED.finditer(reply)
        if (
            _letter(found[2])
            if kind == "choice"
            else re.search(r"[\d\\$]", found[2]) or (kind == "expression" and ":" in found[1])
        )
    ]
    # A decider also discusses others' answers, so "the answer is" counts only if nothing firmer is stated.
    own = [found for found in lines if not _OTHERS.search(reply[: found.start()][-40:])]
    firm = [found for found in own if ":" in found[1]]
    if firm and firm[-1].start() > reply.rfind("\\boxed{"):
        stated = firm[-1][2]
    else:
        stated = last_boxed(reply) or ((own or lines)[-1][2] if lines else "")
    return _UNIT_POWER.sub("", stated) if kind == "number" else stated


def _letter(text: str) -> str | None:
    found = _LETTER.match(text)
    # "A good guess" and "I think" name no option.
    if not found or (found[1] in "AaIi" and re.match(r" (?!is\b|because\b|since\b|as\b)[a-z]", found[2])):
        named = set(_OPTION.findall(text))
        return named.pop() if len(named) == 1 else None
    return found[1].upper()


def _program(problem: Problem, reply: str) -> str:
    fenced = _FENCED.findall(reply)
    blocks = [code for language, code in fenced if language.lower() in ("", "py", "python", "python3")]
    blocks = blocks or [reply]
    # A reply may end with a block that only tests the function or shows it in use.
    solutions = [
        code
        for code in map(textwrap.dedent, blocks)
        if any(
            re.search(rf"\b{name}\(", problem.tests) or f"check({name})" in problem.tests
            for name in _DEFINED.findall(code)
        )
    ]
    code, start = solutions[-1] if solutions else blocks[-1], problem.body_of
    if start and solutions:
        # The prompt brings imports and helpers. Its unfinished function is then defined anew.
        start = f"{start.rstrip()}\n    pass\n"
    future, rest = _FUTURE.findall(code), _FUTURE.sub("", code)
    return "\n".join([*future, problem.setup, start.rstrip("\n"), rest, problem.tests, ""])
