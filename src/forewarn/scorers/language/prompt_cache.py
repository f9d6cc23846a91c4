"""Recent prompts, so that a caller who sends the whole run each time pays to tokenise only what is new."""

import threading
from collections.abc import Sequence

from cachetools import LRUCache

from forewarn.checks.pool import RunnerPool
from forewarn.runs import Step
from forewarn.runs.briefing import Briefing, prefix_keys
from forewarn.scorers.language.noting import noted
from forewarn.scorers.language.prompts import Prompt, PromptFormat

_PROMPTS_KEPT = 512


def opening_prompt(form: PromptFormat, briefing: Briefing) -> Prompt:
    """The prompt before any step. Live, stateless and one-pass scoring all start here."""
    return form.start(briefing.task, briefing.system, briefing.tools)


class PromptCache:
    def __init__(self, form: PromptFormat) -> None:
        self._form, self._runners = form, RunnerPool()
        self._prompts = LRUCache[bytes, Prompt](_PROMPTS_KEPT)
        self._lock = threading.Lock()

    def prompt(self, task: Briefing | str, steps: Sequence[Step]) -> Prompt:
        briefing = Briefing(task) if isinstance(task, str) else task
        keys = prefix_keys(briefing, steps)
        with self._lock:
            known = next((self._prompts[key] for key in reversed(keys) if key in self._prompts), None)
        prompt = known or opening_prompt(self._form, briefing)
        new = steps[prompt.step_count :]
        if new and self._form.evidence:
            new = list(map(noted, new, self._runners.findings(briefing, steps, prompt.step_count)))
        for step in new:
            prompt = self._form.extend(prompt, step)
        with self._lock:
            self._prompts[keys[-1]] = prompt
        return prompt
