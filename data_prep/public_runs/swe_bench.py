"""mini-swe-agent's runs on SWE-bench Verified."""

import json
import re
from collections.abc import Iterator

from building import Record, add_call, add_message, make_run, tool
from clones import Clone

from forewarn.base.progress import log

_TOOLS = [tool("bash", "Run one shell command.", command="The command.")]


def files(clone: Clone) -> list[str]:
    return clone.find("swebench_results", r"/trajs/([^/]+)/\1\.traj\.json$")


def runs_in(clone: Clone, path: str) -> Iterator[Record]:
    name = path.split("/")[-2]
    report_path = f"{path.split('/trajs/')[0]}/logs/{name}/report.json"
    text = clone.read(path)
    report = clone.read(report_path) if report_path in clone.paths else ""
    if not text or not report:
        log.warning(f"warning: left out {name}, for which {clone} has no {'report' if text else 'messages'}")
        return
    system, prompt, *rest = [message["content"] for message in json.loads(text)["messages"]]
    if not (parts := re.match(r"<pr_description>\n(.*)</pr_description>(.*)", prompt, re.S)):
        raise ValueError("the prompt has no <pr_description>")
    yield make_run(
        f"swe/{name}",
        group=f"swe/{name}",
        domain="swe-verified",
        task=parts[1],
        steps=_steps(rest),
        success=json.loads(report)["resolved"],
        system=system + parts[2],
        tools=_TOOLS,
        model="gemini-3-pro-preview",
    )


def _steps(messages: list[str]) -> list[Record]:
    steps: list[Record] = []
    # The last message of a submitted run is its patch, which the agent never saw.
    replies = [*messages[1::2][:-1], None]
    for said, reply in zip(messages[::2], replies, strict=False):
        blocks = list(re.finditer(r"```bash\s*\n(.*?)\n```", said, re.S))
        if len(blocks) == 1:
            failed = bool(reply and not reply.startswith("<returncode>0<"))
            add_call(steps, said.replace(blocks[0][0], ""), "bash", {"command": blocks[0][1]}, reply, failed)
        else:
            add_message(steps, said)
            if reply:
                add_message(steps, reply, "environment")
    return steps
