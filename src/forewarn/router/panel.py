"""The small, medium and large experts that a config names, one of which also debates."""

from pathlib import Path
from typing import Self

from forewarn.models.chat import ChatModel
from forewarn.models.client import Reply
from forewarn.router.config import TIERS, RouterConfig, Tier
from forewarn.router.debates import Cost
from forewarn.router.deliberation import Debater, Outcome
from forewarn.router.experts import Expert
from forewarn.router.footage import Footage


class Panel:
    def __init__(self, config: RouterConfig, cache: Path | None = None) -> None:
        self.config, self.experts, models = config, dict[Tier, Expert](), dict[str, ChatModel]()
        for tier in TIERS:
            own = config.expert(tier)
            # Tiers that differ only in their images share one copy of the weights.
            if (key := ascii((own.model, own.base_url, own.options))) not in models:
                models[key] = ChatModel(
                    own.model, own.base_url, cache, timeout=config.timeout, options=own.options
                )
            self.experts[tier] = Expert(own, models[key])
        self.debater = self.experts[config.debaters]

    def loaded(self) -> Self:
        """Loads every model now, so that a failure shows early and no debate waits for it."""
        for expert in self.experts.values():
            expert.model.load()
        return self

    def debating(self, footage: Footage) -> Debater:
        return lambda side, rounds: self.debater.assess(
            footage, side, rounds, self.config.max_assessment_tokens
        )

    def answer(
        self, tier: Tier, footage: Footage, question: str, outcome: Outcome | None
    ) -> tuple[Reply, Cost]:
        """Without an outcome, the expert is told nothing of a debate."""
        handoff = _handoff(outcome) if outcome else ""
        return self.experts[tier].answer(footage, question, handoff, self.config.max_answer_tokens)


def _handoff(outcome: Outcome) -> str:
    """An unresolved debate is routed as High, but nobody has found it so."""
    unresolved = outcome.sufficed_at is None
    risk, lead = ("undecided", "that were discussed") if unresolved else (outcome.risk, "that show it")
    evidence = f" The boxes {lead}: {', '.join(map(str, outcome.boxes))}." if outcome.boxes else ""
    return f"The risk of this scene is {risk}.{evidence}\n"
