"""The `indicators` commands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from forewarn.base.errors import InputError
from forewarn.base.files.storage import exclusive
from forewarn.base.progress import log, log_counts
from forewarn.cli.common import print_json, printable, refuse_overwrite
from forewarn.cli.gate_options import ChatChoice, EmbeddingModel, EmbeddingUrl
from forewarn.cli.model_options import expands
from forewarn.cli.options import AnswerTokens, AsJson, BaseUrl, FileFormat, Limit, Sources, option, out_option
from forewarn.models.embeddings import DEFAULT_EMBEDDER, Embedder
from forewarn.rectifier import Indicator, Pool
from forewarn.rectifier.indicators import STARTER, read_indicators
from forewarn.rectifier.mining import UNREAD, Miner
from forewarn.rectifier.pool import is_pool, read_pool
from forewarn.runs import read_runs

app = typer.Typer(help="Build and read pools of known error patterns.", no_args_is_help=True)

PoolOutput = Annotated[Path, out_option("The pool to make, or to add to.")]
_POOL = Path("pool.npz")


@contextmanager
def _growing(path: Path, model: str | None, url: str | None) -> Iterator[Pool]:
    """The pool at `path`, or a new one, locked while it is added to."""
    with exclusive(path):
        yield (
            Pool.load(path, model, url)
            if path.exists()
            else Pool.create(Embedder(model or DEFAULT_EMBEDDER, url))
        )


def _is_pool(source: str) -> bool:
    return source != STARTER and Path(source).is_file() and is_pool(Path(source))


def _indicators(source: str) -> list[Indicator]:
    return read_pool(Path(source))[0].indicators if _is_pool(source) else read_indicators(source)


def _line(indicator: Indicator, similarity: float | None) -> str:
    score = "" if similarity is None else f"{similarity:.2f}  "
    note = f" (duplicate of {indicator.duplicate_of})" if indicator.duplicate_of else ""
    return printable(f"{score}{indicator.name}{note}: {indicator.definition} When: {indicator.trigger}")


@app.command()
@expands("chat", ChatChoice)
def mine(
    sources: Sources,
    model: Annotated[str, option("The chat model that writes and compares indicators.")],
    chat: ChatChoice,
    output: PoolOutput = _POOL,
    base_url: BaseUrl = None,
    deduplicate: Annotated[bool, option("Have the teacher compare each with its 20 nearest.")] = True,
    limit: Limit = None,
    embedding_model: EmbeddingModel = None,
    embedding_url: EmbeddingUrl = None,
    max_answer_tokens: AnswerTokens = 1024,
    file_format: FileFormat = None,
) -> None:
    """Write indicators from failed runs. The same command resumes after a kill."""
    refuse_overwrite([output], sources)
    # One source at a time, because two of them may number their runs alike.
    given = [run for source in sources for run in read_runs(source, file_format=file_format)]
    if not (runs := [run for run in given if run.steps and run.failed][:limit]):
        raise InputError("no run is known to have failed; join outcomes with `forewarn data import --labels`")
    teacher = chat.chat_model(model, base_url)
    with _growing(output, embedding_model, embedding_url) as pool:
        miner = Miner(teacher, pool, deduplicate, chat.max_run_tokens, max_answer_tokens)
        miner.mine(runs, lambda: pool.save(output))
    log_counts(miner.counts)
    if miner.counts[UNREAD]:
        log.warning(
            "warning: runs with an unread step are left for the next time. If replies were cut, raise "
            "--max-answer-tokens; if runs were too long for the model, lower --max-run-tokens"
        )
    print(f"{output}: {len(pool)} indicators, and {len(pool.indicators) - len(pool)} duplicates")


@app.command("import")
def import_indicators(
    sources: Annotated[list[str], typer.Argument(help="JSON files of indicators, other pools, or starter.")],
    output: PoolOutput = _POOL,
    embedding_model: EmbeddingModel = None,
    embedding_url: EmbeddingUrl = None,
) -> None:
    """Embed indicators, in the published schema or ours, and add those that the pool lacks."""
    refuse_overwrite([output], sources)
    given = [item for source in sources for item in _indicators(source)]
    with _growing(output, embedding_model, embedding_url) as pool:
        held = {(item.name, item.meaning) for item in pool.indicators}
        new: dict[tuple[str, str], Indicator] = {}
        # Those in use come first, since an exact copy of one may be marked as its duplicate.
        for item in sorted(given, key=lambda item: bool(item.duplicate_of)):
            if (key := (item.name, item.meaning)) not in held:
                new.setdefault(key, item)
        pool.extend(list(new.values()))
        mined = [run for source in filter(_is_pool, sources) for run in read_pool(Path(source))[0].mined_runs]
        pool.contents.mined_runs = list(dict.fromkeys([*pool.contents.mined_runs, *mined]))
        pool.save(output)
    print(f"{output}: {len(pool)} indicators; {len(new)} added, {len(given) - len(new)} already there")


@app.command("list")
def list_indicators(
    query: Annotated[str | None, typer.Argument(help="Words for a situation. Default: show all.")] = None,
    pool: Annotated[str, option("A pool's file, or starter.")] = STARTER,
    top_k: Annotated[int, option("How many to show for a query.", min=1)] = 5,
    duplicates: Annotated[bool, option("Show those that mining set aside too.", "--duplicates")] = False,
    embedding_model: EmbeddingModel = None,
    embedding_url: EmbeddingUrl = None,
    as_json: AsJson = False,
) -> None:
    """Print a pool's indicators, or those whose triggers are nearest to a query. `import` reads the JSON."""
    shown: Sequence[tuple[Indicator, float | None]]
    if query is None:
        shown = [(item, None) for item in _indicators(pool) if duplicates or not item.duplicate_of]
    elif query.strip():
        shown = Pool.load(pool, embedding_model, embedding_url).search(query, top_k, duplicates)
    else:
        raise InputError("the query is empty; describe a situation, such as 'solving an equation'")
    if as_json:
        scores = ({} if score is None else {"similarity": round(score, 4)} for _, score in shown)
        print_json([item.model_dump(exclude_defaults=True) | next(scores) for item, _ in shown])
    else:
        print(*(_line(item, score) for item, score in shown), sep="\n")
