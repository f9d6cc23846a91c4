"""Whether a final reply solves its problem."""

import re

from forewarn.labelling.checkers import COMPARISONS
from forewarn.labelling.sandbox import Sandbox
from forewarn.teams.problems import Problem, last_boxed

_STATED = re.compile(r"(?i)\banswer\b[ *]*(?:is\b|:)[\s:*]*(.+)")
_LETTER = re.compile(r"(?:(?i:option|choice)\s*)?[\s$(*]*(?:\\text\w*\{\(?)?([A-Z])(?![A-Za-z']| [a-z]{2})")
_CODE = re.compile(
    r"^[ \t]*```[ \t]*(?:python3?|py)?[ \t]*\n(.*?)(?:^[ \t]*```|\Z)",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)


def is_solved(problem: Problem, reply: str, sandbox: Sandbox | None = None) -> bool | None:
    """None if the problem has no answer, or is code and there is no sandbox. Call it from the main thread."""
    if problem.kind == "code":
        return None if sandbox is None else sandbox.passes(_program(problem, reply))
    if problem.answer is None:
        return None
    stated = last_boxed(reply) or next(reversed(_STATED.findall(reply)), None)
    if problem.kind == "choice":
        letter = _LETTER.match(stated or reply.strip())
        return bool(letter and letter[1] == problem.answer)
    if problem.kind == "number" and "\\" not in (stated or ""):
        return COMPARISONS["numeric"](stated or reply, problem.answer)
    given = f"\\boxed{{{stated.strip(' .').replace('$', '')}}}" if stated else reply
    return bool(
        COMPARISONS["math-verify"](given, problem.answer)
        or COMPARISONS["exact"](stated or reply, problem.answer)
    )


def _program(problem: Problem, reply: str) -> str:
    blocks = _CODE.findall(reply) or [reply]
    # A reply may end with a block that only shows the function in use.
    code = next((block for block in reversed(blocks) if re.search(r"(?m)^def ", block)), blocks[-1])
    start = problem.body_of
    if start and re.search(r"(?m)^def ", code):
        # The prompt brings imports and helpers. Its unfinished function is then defined anew.
        start = f"{start.rstrip()}\n    pass\n"
    return "\n".join([problem.setup, start.rstrip("\n"), code, problem.tests, ""])
