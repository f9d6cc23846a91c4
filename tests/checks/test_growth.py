"""No pattern that the checks use takes more than linear time, on texts made from the pattern itself.

Work is this thread's processor time, which other programs do not add to. A text eight times as long costs
8 times as much if the pattern is linear and 64 times if not, so the verdict has a wide margin on both sides.
"""

import ast
import importlib
import re
import signal
import string
import time
from collections import defaultdict
from pathlib import Path
from re import _compiler, _parser

import pytest

import forewarn

ROOT = Path(forewarn.__file__).parent
METHODS = ("match", "fullmatch", "search", "findall", "finditer", "split", "sub", "subn")
LETTERS = "a1 \n\\A_.-/" + string.printable + "’é"
SHORT, LONGER, MOST_GROWTH = 1000, 8, 24
# A quadratic pattern takes half a million steps on the short text, which no machine does in this time.
QUICK_SECONDS = 0.0001


def modules():
    """The checks, and all that they import from `runs`, however indirectly."""
    names = [f"forewarn.checks.{path.stem}" for path in sorted((ROOT / "checks").glob("[a-z]*.py"))]
    # Every message's text passes through this one on its way to the checks.
    names.append("forewarn.runs.parts")
    for name in names:
        module = importlib.import_module(name)
        tree = ast.parse(Path(module.__file__).read_text(encoding="utf-8"))
        used = {str(node.module) for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
        names += sorted(other for other in used if other.startswith("forewarn.runs.") and other not in names)
        yield module, tree


def patterns():
    """Each pattern, with where it is and the methods that are called on it."""
    found = {}
    for module, tree in modules():
        calls, methods = [], defaultdict(set)
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                methods[node.value.id].add(node.attr)
            if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("re."):
                calls.append(node)
        uses = [
            (name, item, methods[name] or {"search"})
            for name, value in vars(module).items()
            for item in (
                value.values() if type(value) is dict else value if type(value) is tuple else [value]
            )
            if isinstance(item, re.Pattern)
        ]
        for call in (call for call in calls if call.func.attr in METHODS):
            # A pattern that is put together from local names fails here, since it could not be tested.
            text = eval(ast.unparse(call.args[0]), dict(vars(module)))
            flags = [ast.unparse(item) for item in call.args[1:] if ast.unparse(item).startswith("re.")]
            uses.append((call.lineno, re.compile(text, eval("|".join(["0", *flags]))), {call.func.attr}))
        for name, pattern, called in uses:
            _, known = found.setdefault(pattern, (f"{module.__name__[9:]}:{name}", set()))
            known |= {method if method.endswith("match") else "findall" for method in called}
    return [pytest.param(pattern, sorted(used), id=name) for pattern, (name, used) in found.items()]


def examples(nodes, state):
    """Texts that more or less match, each as a list of pieces. Every alternative is in one of them."""
    options = [node_examples(str(kind), value, (kind, value), state) for kind, value in nodes]
    firsts = [own[0] for own in options]
    varied = (
        [*firsts[:place], other, *firsts[place + 1 :]]
        for place, own in enumerate(options)
        for other in own[1:]
    )
    return [[piece for pieces in choice for piece in pieces] for choice in (firsts, *varied)]


def node_examples(kind, value, node, state):
    if kind == "LITERAL":
        return [[chr(value)]]
    if kind in ("IN", "ANY", "NOT_LITERAL"):
        fits = _compiler.compile(_parser.SubPattern(state, [node])).match
        return [[letter] for letter in filter(fits, LETTERS)][:4] or [[]]
    if kind == "BRANCH":
        return [example for branch in value[1] for example in examples(branch, state)]
    if kind.endswith("_REPEAT"):
        # An empty piece marks a place where the pattern can go round.
        mark = [""] * (value[1] > 1)
        inner = [mark + example * max(value[0], 1) + mark for example in examples(value[2], state)]
        return inner + [mark] * (value[0] == 0)
    if kind in ("SUBPATTERN", "ATOMIC_GROUP"):
        return examples(value[-1] if kind == "SUBPATTERN" else value, state)
    return [[], *examples(value[1], state)] if kind.startswith("ASSERT") else [[]]


def hostile(pattern):
    """Pairs of an opening and a part to repeat: what a loop takes, alone or with what is around it."""
    parsed, found = _parser.parse(pattern.pattern, pattern.flags), {("", letter) for letter in LETTERS[:10]}
    for pieces in examples(parsed, parsed.state):
        marks = [place for place, piece in enumerate(pieces) if not piece]
        for start in (0, *marks) if marks else ():
            for end in (*marks, len(pieces) - 1):
                found.add(("".join(pieces[:start]), "".join(pieces[start:end])))
    return sorted(pair for pair in found if pair[1])


def seconds(apply, opening, part, size):
    text = f"{opening}{part * (size // len(part))}\0~z"
    started = time.thread_time()
    apply(text)
    return time.thread_time() - started


def worst_text(pattern, method):
    """One on which the time grows too fast, if there is any."""
    apply = getattr(pattern, method)
    for pair in hostile(pattern):
        if seconds(apply, *pair, SHORT) < QUICK_SECONDS:
            continue
        # A cheap look at a quarter of the length clears the patterns that are only slow.
        if seconds(apply, *pair, SHORT) > 7 * seconds(apply, *pair, SHORT // 4):
            short = sorted(seconds(apply, *pair, SHORT) for _ in range(3))[1]
            if all(seconds(apply, *pair, SHORT * LONGER) > MOST_GROWTH * short for _ in range(3)):
                return pair
    return None


@pytest.fixture(autouse=True)
def no_endless_match():
    before = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("the pattern does not finish"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 60)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize(("pattern", "methods"), patterns())
@pytest.mark.slow
def test_a_pattern_takes_linear_time(pattern, methods):
    assert {method: text for method in methods if (text := worst_text(pattern, method))} == {}


@pytest.mark.parametrize(
    ("pattern", "method"),
    [(r"\\+[ntr]", "findall"), (r"go .*-x.*-y", "match"), (r"\W*(no)?\W*", "fullmatch")],
)
@pytest.mark.slow
def test_a_quadratic_pattern_is_caught(pattern, method):
    assert worst_text(re.compile(pattern), method)


def test_patterns_are_found_wherever_they_stand():
    places = {case.id.partition(":")[0] for case in patterns()}
    assert {"checks.text", "checks.dates", "runs.commands", "runs.effects"} <= places
