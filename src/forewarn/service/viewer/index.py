"""All the viewer's runs, on disk, with what searching and filtering need of each."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from sys import intern
from typing import Any, NamedTuple

from forewarn.base.files.shelf import Shelf
from forewarn.service.viewer.items import Item, searchable, words_of

_MOST_VALUES = 200


def _standings(item: Item) -> list[str]:
    """The values for the audit filter: every standing, also by auditor if there are several."""
    pairs = zip(item.audits, standings := item.standings, strict=True)
    named = [f"{audited.name}: {standing}" for audited, standing in pairs if len(standings) > 1]
    return [*dict.fromkeys(standings), *named]


FILTERS: dict[str, Callable[[Item], Sequence[str | None]]] = {
    "domain": lambda item: [item.case.run.domain],
    "outcome": lambda item: [item.outcome],
    "audit": _standings,
    "mark": lambda item: item.marks,
}


def _fits(values: Sequence[Sequence[str | None]], chosen: Mapping[str, str]) -> bool:
    return all(chosen[name] in own for name, own in zip(FILTERS, values, strict=True) if name in chosen)


class Listed(NamedTuple):
    """The part of an item that stays in memory for searching and filtering. The rest is on disk."""

    place: int
    text: str
    values: tuple[tuple[str | None, ...], ...]
    """The item's values for each of `FILTERS`."""
    briefing: str
    """Apart from `text`, since many runs share one."""


class Items(Mapping[str, Item]):
    """The viewer's items by key. Each lookup gives a copy, so `keep` it after a change."""

    def __init__(self) -> None:
        self.listed: dict[str, Listed] = {}
        self._shelf, self._values = Shelf[Item](), dict[Any, Any]()

    def keep(self, item: Item) -> None:
        place, values = self._shelf.append(item), tuple(tuple(of(item)) for of in FILTERS.values())
        run, known = item.case.run, self.listed.get(item.key)
        agents = {step.agent for step in run.steps}
        text = known.text if known else searchable(item.key, run.domain, *words_of(run), *agents)
        briefing = known.briefing if known else intern(searchable(*item.briefing.values()))
        self.listed[item.key] = Listed(place, text, self._values.setdefault(values, values), briefing)

    def searched(self, terms: Sequence[str]) -> list[str]:
        """The keys of those that hold every term."""
        lacking = cache(lambda briefing: [term for term in terms if term not in briefing])
        return [
            key for key, own in self.listed.items() if all(term in own.text for term in lacking(own.briefing))
        ]

    def filtered(self, keys: Iterable[str], chosen: Mapping[str, str]) -> list[str]:
        fits = cache(lambda values: _fits(values, chosen))
        return [key for key in keys if fits(self.listed[key].values)]

    def facets(self, keys: Iterable[str], chosen: Mapping[str, str]) -> dict[str, dict[str, int]]:
        """How many runs each value would leave, with the other filters as they are."""
        kinds, found = Counter(self.listed[key].values for key in keys), {}
        for place, name in enumerate(FILTERS):
            others, counts = {key: value for key, value in chosen.items() if key != name}, Counter[str]()
            for values, count in kinds.items():
                if _fits(values, others):
                    counts.update({value: count for value in values[place] if value})
            kept = {chosen[name]: counts[chosen[name]]} if name in chosen else {}
            found[name] = dict(sorted((dict(counts.most_common(_MOST_VALUES)) | kept).items()))
        return found

    def __getitem__(self, key: str) -> Item:
        return self._shelf[self.listed[key].place]

    def __contains__(self, key: object) -> bool:
        return key in self.listed

    def __iter__(self) -> Iterator[str]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)
