"""`forewarn eval checker`."""

from typing import Annotated, Any

from forewarn.cli.common import print_result
from forewarn.cli.gate_options import AtOnce, EmbeddingModel, EmbeddingUrl, RequestOptions, request_options
from forewarn.cli.options import (
    REPLIES,
    AnswerTokens,
    AsJson,
    BaseUrl,
    Cache,
    FileFormat,
    RunTokens,
    Seed,
    Sources,
    Timeout,
    option,
)
from forewarn.models.chat import ChatModel
from forewarn.rectifier import Gate, Pool
from forewarn.runs import read_runs


def evaluate_checker(
    sources: Sources,
    model: Annotated[str, option("The chat model that checks a draft against indicators.")],
    base_url: BaseUrl = None,
    pool: Annotated[str | None, option("A pool's file, or starter. Default: one general check.")] = None,
    top_k: Annotated[int, option("Indicators checked for each draft.", min=1)] = 5,
    limit: Annotated[int, option("How many drafts to check. Half of them are wrong.", min=2)] = 40,
    embedding_model: EmbeddingModel = None,
    embedding_url: EmbeddingUrl = None,
    cache: Cache = REPLIES,
    max_run_tokens: RunTokens = 6000,
    max_answer_tokens: AnswerTokens = 512,
    at_once: AtOnce = 8,
    timeout: Timeout = 120,
    options: RequestOptions = None,
    seed: Seed = 0,
    file_format: FileFormat = None,
    as_json: AsJson = False,
) -> None:
    """Test a checker on drafts that are known to be wrong or sound, before you gate a team with it."""
    from forewarn.rectifier.evaluation.checker import checker_bench, known_drafts

    drafts = known_drafts(read_runs(*sources, file_format=file_format), limit, seed)
    checker = ChatModel(
        model, base_url, cache, timeout=timeout, at_once=at_once, options=request_options(options)
    )
    known = Pool.load(pool, embedding_model, embedding_url) if pool else None
    gate = Gate(
        model=checker,
        pool=known,
        top_k=top_k,
        max_run_tokens=max_run_tokens,
        max_answer_tokens=max_answer_tokens,
    )
    print_result(checker_bench(gate, drafts, checker.each), as_json, _print_checker)


def _print_checker(result: dict[str, Any]) -> None:
    print(
        "{right} of {drafts} drafts are judged rightly: {accuracy:.0f}% ({accuracy_interval[0]:.0f} to "
        "{accuracy_interval[1]:.0f}). It flags {wrong_flagged:.0f}% of the wrong ones and "
        "{sound_flagged:.0f}% of the sound ones. {unjudged} are unjudged, and {contradictions} rationales "
        "contradict their flags.".format(**result),
        *result["notes"],
        sep="\n",
    )
