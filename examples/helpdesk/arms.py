"""Playing tasks through `forewarn proxy`, and what each way of guarding the agent came to."""

import random
from collections import Counter
from dataclasses import dataclass

import agent
from desk import Desk
from openai import OpenAI
from pydantic import BaseModel

from forewarn.base.background import as_finished
from forewarn.base.files.journals import append_line, read_journal
from forewarn.base.progress import Progress
from forewarn.evaluation.intervals import paired_hits, percent, wilson_interval
from forewarn.live.attempts import attempts_of
from forewarn.runs import read_runs
from forewarn.service.processes import listening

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
        done = {item.task: item for item in read_journal(journal, Played)}
        if waiting := [task for task in tasks if task.id not in done]:
            options = map(str, ("--upstream", upstream, "--record", recording, *self.options))
            with listening("proxy", *options) as (port, _):
                client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
                progress = Progress(f"{folder.parent.name}, {folder.name}", len(waiting))
                finished = as_finished(lambda task: self._play(client, model, task), waiting, AT_ONCE)
                for count, (_, played) in enumerate(finished, 1):
                    append_line(journal, played.model_dump_json() + "\n")
                    done[played.task] = played
                    progress.update(count)
        retries = {
            run.id: sum(attempt.outcome == "retry" for attempt in attempts_of(run))
            for run in read_runs(recording)
        }
        return [
            played.model_copy(update={"retries": played.retries + retries[played.run]})
            for played in (done[task.id] for task in tasks)
        ]

    def _play(self, client, model, task):
        desk, played = Desk(task), Played(task=task.id)

        def next_message(messages):
            seed = f"{task.id}/{len(messages)}"
            again = int(self.blind_rate + random.Random(seed).random())
            for draft in (seed, *(f"{seed}/{number}" for number in range(again))):
                response = agent.ask(client.with_raw_response, model, messages, draft, self.temperature)
                reply = response.parse()
                played.prompt_tokens += reply.usage.prompt_tokens
                played.generated_tokens += reply.usage.completion_tokens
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


def change(played, others):
    return paired_hits([item.right for item in played], [item.right for item in others])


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
