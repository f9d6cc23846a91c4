"""Playing tasks through `forewarn proxy`, and what each way of guarding the agent came to."""

import json
import math
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

import agent
from desk import Desk
from openai import OpenAI
from plumbing import proxy, whole_lines
from pydantic import BaseModel
from rich.console import Console
from rich.progress import track
from scipy.stats import binomtest, norm

from forewarn.rectifier import attempts_of
from forewarn.runs import read_runs

AT_ONCE = 8


class Played(BaseModel):
    task: str
    run: str = ""
    right: bool = False
    changed: bool = False
    replies: int = 0
    retries: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0


@dataclass(frozen=True)
class Arm:
    options: tuple = ()
    """For the proxy."""
    blind_rate: float = 0
    """How often the agent throws a reply away unread and asks again, on average."""
    temperature: float = agent.TEMPERATURE

    def play_all(self, tasks, upstream, model, folder):
        """Tasks that are finished in `folder` are not played again."""
        journal, recording = folder / "played.jsonl", folder / "recorded.jsonl"
        done = {item.task: item for item in map(Played.model_validate_json, whole_lines(journal))}
        if waiting := [task for task in tasks if task.id not in done]:
            with proxy("--upstream", upstream, "--record", recording, *self.options) as url:
                finished = self._play_side_by_side(OpenAI(base_url=url, api_key="none"), model, waiting)
                title = f"{folder.parent.name}, {folder.name}"
                for played in track(finished, title, total=len(waiting), console=Console(stderr=True)):
                    with journal.open("a", encoding="utf-8") as file:
                        file.write(played.model_dump_json() + "\n")
                    done[played.task] = played
        retries = {
            run.id: sum(attempt.outcome == "retry" for attempt in attempts_of(run))
            for run in read_runs(recording)
        }
        return [
            played.model_copy(update={"retries": played.retries + retries[played.run]})
            for played in (done[task.id] for task in tasks)
        ]

    def _play_side_by_side(self, client, model, tasks):
        """Each result as it comes. An error cancels the tasks that have not begun."""
        pool = ThreadPoolExecutor(AT_ONCE)
        try:
            for future in as_completed([pool.submit(self._play, client, model, task) for task in tasks]):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _play(self, client, model, task):
        desk, played = Desk(task), Played(task=task.id)

        def next_message(messages):
            seed = f"{task.id}/{len(messages)}"
            again = int(self.blind_rate + random.Random(seed).random())
            for draft in (seed, *(f"{seed}/{number}" for number in range(again))):
                response = agent.ask(client.with_raw_response, model, messages, draft, self.temperature)
                reply = response.parse()
                # After a retry, the reply's own usage is only its last draft's.
                spent = json.loads(response.headers.get("x-forewarn-usage") or reply.usage.to_json())
                played.prompt_tokens += spent["prompt_tokens"]
                played.generated_tokens += spent["completion_tokens"]
            played.run = response.headers["x-forewarn-run"]
            played.replies, played.retries = played.replies + 1, played.retries + again
            return reply.choices[0].message.model_dump(exclude_none=True)

        agent.work(task.request, next_message, lambda call: agent.use(desk, call["function"]))
        played.right, played.changed = desk.is_right, desk.is_changed
        outcome = {"id": played.run, "outcome": played.right}
        client.post(str(client.base_url.join("/forewarn/outcomes")), cast_to=object, body=outcome)
        return played


def retry_rate(played):
    return sum(item.retries for item in played) / sum(item.replies for item in played)


def percent(part, whole):
    return round(100 * part / whole, 2) if whole else None


def wilson_interval(hits, total):
    return [round(100 * float(end), 2) for end in binomtest(hits, total).proportion_ci(method="wilson")]


def change(played, others):
    """The difference in success on the same tasks, with Agresti and Min's 95% interval."""
    changes = Counter(own.right - other.right for own, other in zip(played, others, strict=True))
    saved, harmed, total = changes[1], changes[-1], len(played) + 2
    gain = saved - harmed
    spread = float(norm.ppf(0.975)) * math.sqrt(saved + harmed + 1 - gain**2 / total)
    interval = [round(100 * max(-1, min(1, end / total)), 2) for end in (gain - spread, gain + spread)]
    return {"points": percent(gain, len(played)), "interval": interval, "saved": saved, "harmed": harmed}


def figures(played, ungated):
    solved, good = (sum(item.right for item in own) for own in (played, ungated))
    against, tokens = change(played, ungated), Counter()
    for item, plain in zip(played, ungated, strict=True):
        for kind in ("prompt_tokens", "generated_tokens"):
            tokens.update(
                {kind: getattr(item, kind) - getattr(plain, kind), f"plain {kind}": getattr(plain, kind)}
            )
    return {
        "tasks": len(played),
        "success": percent(solved, len(played)),
        "success_interval": wilson_interval(solved, len(played)),
        "against_ungated": against,
        "failures_removed": percent(against["saved"], len(played) - good),
        "net_failures_removed": percent(solved - good, len(played) - good),
        "harmed": percent(against["harmed"], good),
        "wrong_changes": sum(item.changed and not item.right for item in played),
        "retries_per_reply": round(retry_rate(played), 3),
        **{
            f"extra_{kind}": percent(tokens[kind], tokens[f"plain {kind}"])
            for kind in ("prompt_tokens", "generated_tokens")
        },
    }
