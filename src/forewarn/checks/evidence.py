"""What the checks find about one step."""

from dataclasses import dataclass, field
from itertools import islice

_MOST_OF_A_KIND = 5


@dataclass(frozen=True)
class Evidence:
    kind: str
    text: str
    """One sentence that an agent can act on. Whatever it quotes is in the run."""


@dataclass
class Findings:
    """All that the checks observed in a step. How much each thing matters is learned from outcomes."""

    evidence: list[Evidence] = field(default_factory=list)
    measures: dict[str, float] = field(default_factory=dict)
    """Quantities that mean the same for any agent."""
    traits: dict[str, str] = field(default_factory=dict)
    """Facts in the terms of these tools and records, each with a sentence if it could explain an alarm."""
    withheld: set[str] = field(default_factory=set)
    """The traits whose value might describe a person. They are neither features nor reasons."""
    writes: list[str] = field(default_factory=list)
    characters_cut: int = 0
    subject: str = ""
    """The tools that all this is about, or nothing for a reply."""
    by_call: list["Findings"] = field(default_factory=list)
    """Of a step with several calls, what each would show alone, unless that is just what the step shows."""

    @property
    def all_evidence(self) -> list[Evidence]:
        """With that on the reads beside a write."""
        reads = (item for part in self.by_call if self.writes and not part.writes for item in part.evidence)
        return list(dict.fromkeys([*self.evidence, *islice(reads, _MOST_OF_A_KIND)]))

    def flag(self, kind: str, text: str) -> None:
        if (
            self.measures.get(kind, 0) < _MOST_OF_A_KIND
            and (found := Evidence(kind, text)) not in self.evidence
        ):
            self.evidence.append(found)
        self.count(kind)

    def count(self, name: str, amount: float = 1) -> None:
        self.measures[name] = self.measures.get(name, 0) + amount

    def measure(self, name: str, value: float) -> None:
        """If a name is measured more than once in a step, the highest value is kept."""
        self.measures[name] = max(value, self.measures.get(name, value))

    def trait(self, name: str, sentence: str = "") -> None:
        self.traits[name] = sentence

    def value(self, name: str, sentence: str, is_category: bool) -> None:
        """A trait that holds a value from the run."""
        self.trait(name, sentence)
        if not is_category:
            self.withheld.add(name)
