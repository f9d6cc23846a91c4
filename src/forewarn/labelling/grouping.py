"""Finding the runs that repeat one task in other words, where no `group` says so.

Tasks made from one template differ in a value, such as a name or a date, while a task that is asked again
differs only in its wording. So alike words join two runs only if no value differs, or if they
touch several of the same records.
"""

import math
import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from forewarn.base.progress import log
from forewarn.checks.text import FILLERS, NAME, stem, words_of
from forewarn.runs import Run
from forewarn.runs.schema import FOUND_GROUP, text_key

_TOKEN = re.compile(r"\w[\w.@-]*\w", re.ASCII)
_DATE_OR_AMOUNT = re.compile(r"\d{1,4}([.-]\d.*)?")
_CHARACTERS, _MOST_WORDS, _MOST_RECORDS = 20_000, 400, 30
# Each run is compared with the last few that share one of its rarest terms, which keeps the work linear.
_RAREST, _NEIGHBOURS = 6, 5
_SAME_WORDS, _ALIKE_WORDS, _ALIKE_RECORDS = 0.85, 0.3, 0.5
_SEVERAL_RECORDS = 3


class _Sketch(NamedTuple):
    words: tuple[str, ...]
    """The user's."""
    values: tuple[str, ...]
    """Those words that are numbers or names, or that a call or a result holds."""
    records: tuple[str, ...]
    """The ids that the user or a call names."""


def _distinct(terms: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(sys.intern, dict.fromkeys(terms)))


def _stems(text: str) -> Iterator[str]:
    return (stem(word) for word in words_of(text[:_CHARACTERS]) if word not in FILLERS)


def _ids(text: str) -> Iterator[str]:
    for token in _TOKEN.findall(text[:_CHARACTERS].casefold()):
        if "@" in token or (any(map(str.isdigit, token)) and not _DATE_OR_AMOUNT.fullmatch(token)):
            yield token


def _sketch(run: Run) -> _Sketch:
    said = "\n".join([run.task, *(step.content for step in run.steps if step.agent in ("user", "human"))])
    calls = "\n".join(f"{call.name} {call.arguments}" for step in run.steps for call in step.tool_calls)
    results = "\n".join(step.content for step in run.steps if step.tool_call_id)
    used = {*_stems(" ".join(NAME.findall(said[:_CHARACTERS]))), *_stems(calls), *_stems(results)}
    words = _distinct(_stems(said))
    # What is cut off counts as a value, or requests with one long preamble would all be one task.
    rest = said[_CHARACTERS:] + " ".join(words[_MOST_WORDS:])
    words, named = words[:_MOST_WORDS], (text_key(rest),) if rest else ()
    values = tuple(word for word in words if word in used or word.isdigit())
    return _Sketch(words + named, values + named, _distinct(chain(_ids(said), _ids(calls)))[:_MOST_RECORDS])


class _Likeness:
    """The cosine of two sets of terms, in which a term weighs more the fewer sets hold it."""

    def __init__(self, sets: Sequence[Sequence[str]]) -> None:
        self._sets, self._spread = sets, Counter(term for own in sets for term in own)
        self._weights = {term: math.log((len(sets) + 1) / count) for term, count in self._spread.items()}
        self._sizes = [math.sqrt(sum(map(self._weights.__getitem__, own))) for own in sets]

    def __call__(self, one: int, other: int) -> float:
        shared = set(self._sets[one]).intersection(self._sets[other])
        weight = math.fsum(map(self._weights.__getitem__, shared))
        return weight and weight / (self._sizes[one] * self._sizes[other])

    def pairs(self) -> Iterator[tuple[int, int]]:
        recent = defaultdict[str, deque[int]](lambda: deque(maxlen=_NEIGHBOURS))
        for place, own in enumerate(self._sets):
            shared = (term for term in own if self._spread[term] > 1)
            rarest = sorted(shared, key=lambda term: (self._spread[term], term))[:_RAREST]
            yield from ((other, place) for other in {other for term in rarest for other in recent[term]})
            for term in rarest:
                recent[term].append(place)


def _repeats(sketches: Sequence[_Sketch]) -> Iterator[tuple[int, int]]:
    # An id that many runs name, such as the company's account, says nothing of the task.
    spread, most = Counter(name for own in sketches for name in own.records), max(5, len(sketches) / 5)
    touched = [[name for name in own.records if spread[name] <= most] for own in sketches]
    words, records = _Likeness([own.words for own in sketches]), _Likeness(touched)
    for one, other in chain(words.pairs(), records.pairs()):
        share_records = records(one, other) >= _ALIKE_RECORDS
        if words(one, other) < (_ALIKE_WORDS if share_records else _SAME_WORDS):
            continue
        first, second = sketches[one], sketches[other]
        agree = set(first.values) <= set(second.words) and set(second.values) <= set(first.words)
        if agree or (share_records and len({*touched[one]} & {*touched[other]}) >= _SEVERAL_RECORDS):
            yield one, other


class TaskFinder:
    """Sees runs as they pass, so that none need be kept. A run with a group or a split is left as it is."""

    def __init__(self) -> None:
        self._seen, self._settled = set[tuple[str, _Sketch]](), set[str]()

    def see(self, run: Run) -> Run:
        if run.split:
            self._settled.add(run.task_key)
        elif not run.group:
            self._seen.add((run.task_key, _sketch(run)))
        return run

    def groups(self) -> dict[str, str]:
        """By task key, the group of each request that another repeats."""
        seen = sorted(entry for entry in self._seen if entry[0] not in self._settled)
        leaders = {key: key for key, _ in seen}

        def leader(key: str) -> str:
            while key != leaders[key]:
                leaders[key] = leaders[leaders[key]]
                key = leaders[key]
            return key

        for pair in _repeats([sketch for _, sketch in seen]):
            first, second = sorted(leader(seen[place][0]) for place in pair)
            leaders[second] = first
        sizes = Counter(map(leader, leaders))
        if sizes:
            log.info(f"The runs with no `group` have {len(leaders)} opening requests, of {len(sizes)} tasks")
        return {key: FOUND_GROUP + text_key(leader(key)) for key in leaders if sizes[leader(key)] > 1}


def in_group(run: Run, groups: Mapping[str, str]) -> Run:
    group = None if run.group else groups.get(run.task_key)
    return run.model_copy(update={"group": group}) if group else run


def grouped(runs: Iterable[Run]) -> list[Run]:
    """The runs, with a `group` for those that have none and repeat another's task in other words."""
    finder = TaskFinder()
    runs = list(map(finder.see, runs))
    groups = finder.groups()
    return [in_group(run, groups) for run in runs]
