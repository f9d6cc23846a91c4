"""The options that describe a gate and a team of solvers, declared once for the commands that share them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from forewarn.auditor import Auditor
from forewarn.auditor.choosing import as_judge
from forewarn.auditor.watching import Judge
from forewarn.cli.common import REPLIES, Cache, RunTokens, Seed
from forewarn.errors import InputError
from forewarn.labelling.sandbox import Sandbox
from forewarn.models.chat import ChatModel
from forewarn.rectifier import Pool

if TYPE_CHECKING:
    from forewarn.pipelines.solver_team import SolverTeam


def _option(text: str, panel: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


EmbeddingModel = Annotated[
    str | None, _option("Default: the pool's own, or all-MiniLM-L6-v2 for a new one.", "Embeddings")
]
EmbeddingUrl = Annotated[
    str | None, _option("A server with an embeddings route. Default: in process.", "Embeddings")
]
AtOnce = Annotated[int, _option("How many tasks or steps to work on at a time.", "Servers", min=1)]
Timeout = Annotated[float, _option("Seconds to wait for each reply.", "Servers")]
RequestOptions = Annotated[
    str | None, _option("A JSON object that is added to each chat request.", "Servers")
]


def request_options(text: str | None) -> dict[str, Any]:
    try:
        options = json.loads(text or "{}")
    except ValueError:
        options = None
    if not isinstance(options, dict) or options.keys() & {"model", "messages", "max_tokens", "stream"}:
        raise InputError("""--options takes a JSON object of extra settings, such as '{"top_p": 0.8}'""")
    return options


@dataclass(frozen=True)
class GateChoice:
    auditor_url: Annotated[str | None, _option("A vLLM server that runs the auditor.", "Gate")] = None
    checker: Annotated[str | None, _option("The language model that checks indicators.", "Gate")] = None
    checker_url: Annotated[str | None, _option("The checker's server.", "Gate")] = None
    pool: Annotated[str | None, _option("A pool's file, or starter.", "Gate")] = None
    top_k: Annotated[int, _option("Indicators checked for each draft.", "Gate", min=1)] = 5
    retries: Annotated[int, _option("Retries before a message is rejected.", "Gate", min=0)] = 3
    screen_risk: Annotated[
        float | None, _option("In a cascade, also check drafts above this risk.", "Gate", min=0, max=1)
    ] = None
    max_run_tokens: RunTokens = 6000
    max_check_tokens: Annotated[int, _option("The most tokens in a checker's reply.", "Gate", min=16)] = 512
    embedding_model: EmbeddingModel = None
    embedding_url: EmbeddingUrl = None
    solvers: Annotated[int, _option("How many solvers, each with its own role.", "Team", min=2, max=3)] = 3
    turns: Annotated[int, _option("Solvers' turns before the final decision.", "Team", min=1)] = 3
    max_answer_tokens: Annotated[int, _option("The most tokens in an agent's message.", "Team", min=1)] = 1024
    run_code: Annotated[
        bool, _option("Grade code by running it here, as your user.", "Team", "--run-code")
    ] = False
    code_seconds: Annotated[float, _option("The time limit of a solution's tests.", "Team", min=0.1)] = 10
    code_mb: Annotated[int, _option("The memory limit of a solution's tests.", "Team", min=1)] = 1024
    at_once: AtOnce = 8
    timeout: Timeout = 120
    options: RequestOptions = None
    cache: Cache = REPLIES
    seed: Seed = 0

    def chat_model(self, name: str, url: str | None) -> ChatModel:
        options = request_options(self.options)
        return ChatModel(
            name, url, Path(self.cache), timeout=self.timeout, at_once=self.at_once, options=options
        )

    def judge(self, name: str) -> Judge:
        if self.auditor_url:
            return Auditor.load(name, base_url=self.auditor_url, timeout=self.timeout)
        return as_judge(name, self.timeout)

    def open_pool(self, name: str) -> Pool:
        if not len(pool := Pool.load(name, self.embedding_model, self.embedding_url)):
            raise InputError(f"the pool {name} is empty; give another")
        return pool

    def team(self, model: ChatModel) -> "SolverTeam":
        from forewarn.pipelines.solver_team import SolverTeam

        sandbox = Sandbox(self.code_seconds, self.code_mb) if self.run_code else None
        return SolverTeam(model, self.solvers, self.turns, self.max_answer_tokens, self.seed, sandbox)
