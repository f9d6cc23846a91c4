"""Checks an answer against the tools' results, and against the other agents' answers."""

from collections import Counter

from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.text import FILLERS, numbers_of, quoted, words_of
from forewarn.checks.wording import answer_in, answer_key

# An argument takes at least this many phrases of three words that no agent has used.
_NEW_PHRASES = 20


def check_answers(draft: Draft, memory: Memory, found: Findings) -> None:
    answer = "" if draft.calls else answer_in(draft.said)
    if answer:
        found.measure("length of the answer", len(answer))
        found.measure("digits in the answer", sum(map(str.isdigit, answer)))
        _check_support(answer, memory, found)
    if memory.answers.keys() - {draft.step.agent}:
        _check_agreement(answer, draft, memory, found)


def _check_support(answer: str, memory: Memory, found: Findings) -> None:
    words = [word for word in words_of(answer) if word not in FILLERS]
    found.measure("share of the answer in the request", asked := memory.user.share_of(words))
    if not (memory.results and words):
        return
    found.measure("share of the answer in no result", 1 - (shown := memory.result.share_of(words)))
    found.measure("answer is in the last result", answer.casefold() in memory.results[-1].text.casefold())
    # A number may have been worked out from the results.
    if not (shown or asked or numbers_of(answer) or memory.characters_cut):
        found.flag("unsupported answer", f"the answer {quoted(answer)} is in no result")


def _check_agreement(answer: str, draft: Draft, memory: Memory, found: Findings) -> None:
    agent, key = draft.step.agent, answer_key(answer)
    others = {name: own[-1] for name, own in memory.answers.items() if name != agent}
    latest = Counter(map(answer_key, [*others.values(), *[answer] * bool(answer)]))
    first = Counter(answer_key(own[0]) for own in memory.answers.values())
    first.update([key] * bool(answer and agent not in memory.answers))
    found.measure("answers that the agents hold", len(latest))
    found.measure("share of agents against the commonest answer", 1 - max(latest.values()) / latest.total())
    found.measure("answers that the agents began with", len(first))
    found.measure("agents who began with the commonest answer", first[latest.most_common(1)[0][0]])
    if not answer:
        return
    found.measure("agents who agree", latest[key] - 1)
    found.measure("agents who began with this answer", first[key])
    before = memory.answers[agent][-1] if agent in memory.answers else answer
    found.measure("changes its answer", changes := answer_key(before) != key)
    if latest[key] == 1:
        name, other = next(reversed(others.items()))
        found.flag("disagreement", f"{agent} answers {quoted(answer)}, but {name} answered {quoted(other)}")
    elif changes and _new_phrases(words_of(draft.said), memory) < _NEW_PHRASES:
        change = f"{agent} drops {quoted(before)} for another agent's {quoted(answer)}"
        found.flag("gives way", f"{change}, and says little that is new")


def _new_phrases(words: list[str], memory: Memory) -> int:
    return sum(not memory.agent.holds(words[start : start + 3]) for start in range(len(words) - 2))
