"""Shared options for chat models, the gate and the team of solvers."""

import json
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

from forewarn.auditor import Auditor
from forewarn.auditor.resolving import resolve_auditor
from forewarn.auditor.watching import AnyAuditor
from forewarn.base.errors import InputError
from forewarn.cli.options import REPLIES, Cache, RunTokens, Seed, Timeout, option
from forewarn.models.chat import ChatModel
from forewarn.rectifier import Pool
from forewarn.teams.sandbox import Sandbox

if TYPE_CHECKING:
    from forewarn.pipelines.solver_team import SolverTeam


_gate = partial(option, panel="Gate")
_team = partial(option, panel="Team")
_servers = partial(option, panel="Servers")
_embeddings = partial(option, panel="Embeddings")

EmbeddingModel = Annotated[str | None, _embeddings("Default: the pool's own, else all-MiniLM-L6-v2.")]
EmbeddingUrl = Annotated[str | None, _embeddings("A server with an embeddings route. Default: in process.")]
RequestOptions = Annotated[str | None, _servers("A JSON object that is added to each chat request.")]


@dataclass(frozen=True)
class ChatChoice:
    """How a command calls its chat models."""

    max_run_tokens: RunTokens = 6000
    at_once: Annotated[int, _servers("How many tasks or steps to work on at a time.", min=1)] = 8
    timeout: Timeout = 120
    options: RequestOptions = None
    cache: Cache = REPLIES

    def chat_model(self, name: str, url: str | None) -> ChatModel:
        try:
            options = json.loads(self.options or "{}")
        except ValueError:
            options = None
        if not isinstance(options, dict) or options.keys() & {"model", "messages", "max_tokens", "stream"}:
            raise InputError("""--options takes a JSON object of extra settings, such as '{"top_p": 0.8}'""")
        return ChatModel(name, url, self.cache, timeout=self.timeout, at_once=self.at_once, options=options)


@dataclass(frozen=True)
class GateChoice(ChatChoice):
    auditor_url: Annotated[str | None, _gate("A vLLM server that runs the auditor.")] = None
    checker: Annotated[str | None, _gate("The chat model that checks a draft against indicators.")] = None
    checker_url: Annotated[str | None, _gate("The checker's server.")] = None
    pool: Annotated[str | None, _gate("A pool's file, or starter.")] = None
    top_k: Annotated[int, _gate("Indicators checked for each draft.", min=1)] = 5
    retries: Annotated[int, _gate("Retries before a message is rejected.", min=0)] = 3
    screen_risk: Annotated[float | None, _gate("A cascade checks drafts above it.", min=0, max=1)] = None
    max_check_tokens: Annotated[int, _gate("The most tokens in a checker's reply.", min=16)] = 512
    embedding_model: EmbeddingModel = None
    embedding_url: EmbeddingUrl = None
    solvers: Annotated[int, _team("How many solvers, each with its own role.", min=2, max=3)] = 3
    turns: Annotated[int, _team("Solvers' turns before the final decision.", min=1)] = 3
    max_answer_tokens: Annotated[int, _team("The most tokens in an agent's message.", min=1)] = 1024
    run_code: Annotated[bool, _team("Grade code by running it here, as your user.", "--run-code")] = False
    code_seconds: Annotated[float, _team("The time limit of a solution's tests.", min=0.1, max=86_400)] = 10
    code_mb: Annotated[int, _team("The memory limit of a solution's tests.", min=1, max=10**9)] = 1024
    seed: Seed = 0

    def open_auditor(self, name: str) -> AnyAuditor:
        if self.auditor_url:
            return Auditor.load(name, base_url=self.auditor_url, timeout=self.timeout)
        return resolve_auditor(name, self.timeout)

    def open_pool(self, name: str) -> Pool:
        if not len(pool := Pool.load(name, self.embedding_model, self.embedding_url)):
            raise InputError(f"the pool {name} is empty; give another")
        return pool

    def team(self, model: ChatModel) -> "SolverTeam":
        from forewarn.pipelines.solver_team import SolverTeam

        sandbox = Sandbox(self.code_seconds, self.code_mb) if self.run_code else None
        return SolverTeam(model, self.solvers, self.turns, self.max_answer_tokens, self.seed, sandbox)
