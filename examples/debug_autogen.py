"""Record an AutoGen team on a maths problem, so that `forewarn debug` can replay it.

python examples/debug_autogen.py "A lamp costs $20. What do 3 cost?" 60
forewarn debug checkpoints --team examples/debug_autogen.py:team --adviser $CHAT_MODEL --adviser-url $CHAT_URL
"""

import os
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

from forewarn.adapters.autogen import replayable
from forewarn.debugger import Replayable
from forewarn.teams import grader

ROLES = {
    "solver": "Solve the problem in a few short steps.",
    "reporter": "State the solver's final number, and nothing else.",
}


def build() -> RoundRobinGroupChat:
    abilities = dict.fromkeys(("vision", "function_calling", "json_output", "structured_output"), False)
    model = OpenAIChatCompletionClient(
        model=os.environ["CHAT_MODEL"],
        base_url=os.environ["CHAT_URL"],
        api_key=os.environ.get("CHAT_KEY", "none"),
        model_info=abilities | {"family": "unknown"},
        max_tokens=128,
    )
    agents = [AssistantAgent(name, model, system_message=role) for name, role in ROLES.items()]
    return RoundRobinGroupChat(agents, max_turns=len(agents))


def team() -> Replayable:
    return replayable(build, check=grader("numeric"))


if __name__ == "__main__":
    problem, answer = sys.argv[1:]
    run = team().record(problem, "checkpoints", answer=answer).run
    print(run.id, run.outcome)
