"""`forewarn data`: import, simulate, split, pairs and check."""

from collections import Counter
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from forewarn.base.errors import InputError
from forewarn.base.files.shelf import Shelf
from forewarn.base.files.storage import write_models
from forewarn.base.progress import log_counts, tracked
from forewarn.cli import labelling, routing
from forewarn.cli.common import refuse_overwrite
from forewarn.cli.options import FileFormat, Output, Seed, Sources, option, out_option
from forewarn.labelling import simulate as simulation
from forewarn.labelling.pairs import boundary_pairs
from forewarn.labelling.splits import DEFAULT_SHARES, SPLITS, split_into
from forewarn.runs import Run, write_runs
from forewarn.runs.importers import stream_runs
from forewarn.runs.outcomes import Sheet, write_blank_sheet
from forewarn.runs.summary import Tally, summary_line
from forewarn.scorers.language.prompts import FormatName
from forewarn.teams.practice import DOMAINS
from forewarn.teams.practice.wording import Wording

app = typer.Typer(help="Import, label and prepare runs and debates.", no_args_is_help=True)

Share = Annotated[float, option("This split's share of the tasks.")]


@app.command("import")
def import_runs(
    sources: Sources,
    output: Output = Path("runs.jsonl"),
    file_format: FileFormat = None,
    skip_bad: Annotated[bool, option("List bad records and keep the rest.", "--skip-bad")] = False,
    labels: Annotated[Path | None, option("A CSV with `id`, and `outcome` or `step`.")] = None,
    first_step: Annotated[int, option("The CSV's number for a run's first step.", min=0, max=1)] = 0,
    redact: Annotated[bool, option("Mask keys, tokens and e-mail addresses.", "--redact")] = False,
) -> None:
    """Convert files to the run format, and report labels that do not fit."""
    from forewarn.pipelines.import_runs import import_runs as convert

    refuse_overwrite([output], [*sources, *([str(labels)] if labels else [])])
    given = Sheet(labels, first_step) if labels else None
    print(f"{output}: {convert(sources, output, file_format, skip_bad, given, redact)}")


@app.command()
def sheet(
    sources: Sources,
    output: Annotated[Path, out_option("The new CSV file.")] = Path("outcomes.csv"),
    file_format: FileFormat = None,
) -> None:
    """List runs in a spreadsheet, to fill in their outcomes for `data import --labels`."""
    if output.exists() or output.suffix.lower() != ".csv":
        raise InputError(f"give a new file that ends in .csv, so that nothing in {output} is lost")
    tally = Tally()
    write_blank_sheet(output, map(tally.add, stream_runs(*sources, file_format=file_format)))
    print(f"{output}: {tally.summary()['runs']} rows. Write pass, fail or false alarm under `outcome`")


@app.command()
def simulate(
    output: Output = Path("runs.jsonl"),
    tasks: Annotated[int, option("How many tasks. Each gives one safe run.", min=1)] = 500,
    faults: Annotated[int, option("Failed twins for each task, at most.", min=0)] = 1,
    domain: Annotated[list[str] | None, option(f"Any of {', '.join(DOMAINS)}. Default: all.")] = None,
    wording: Annotated[Wording, option("unseen has phrases and names that recipes never train on.")] = "seen",
    gsm8k: Annotated[Path | None, option("A GSM8K file for the maths team to work instead.")] = None,
    seed: Seed = 0,
) -> None:
    """Record scripted practice teams, with injected faults."""
    if gsm8k and domain:
        raise InputError("--gsm8k is a domain of its own; leave out --domain")
    refuse_overwrite([output], [str(gsm8k)] if gsm8k else [])
    counts = Counter[str]()
    supply = (
        simulation.gsm8k_tasks(gsm8k, seed, counts, wording)
        if gsm8k
        else simulation.practice_tasks(seed, domain or DOMAINS, wording)
    )
    runs = simulation.simulate(supply, tasks, faults, counts)
    write_runs(output, runs)
    log_counts(counts)
    print(f"{output}: {summary_line(runs)}")


@app.command()
def split(
    sources: Sources,
    out: Annotated[Path, out_option("The folder for the four splits.")] = Path("data"),
    validation: Share = DEFAULT_SHARES["validation"],
    calibration: Share = DEFAULT_SHARES["calibration"],
    test: Share = DEFAULT_SHARES["test"],
    seed: Seed = 0,
    file_format: FileFormat = None,
) -> None:
    """Split runs by task into train, validation, calibration and test."""
    refuse_overwrite([out / f"{name}.jsonl" for name in SPLITS], sources)
    shares = {"validation": validation, "calibration": calibration, "test": test}
    for name, tally in split_into(out, stream_runs(*sources, file_format=file_format), shares, seed).items():
        print(f"{out / name}.jsonl: {summary_line(tally)}")


@app.command()
def pairs(
    sources: Sources,
    output: Output = Path("pairs.jsonl"),
    prompt_format: Annotated[FormatName, option("The prompt format to train.", "--prompt-format")] = "stream",
    model: Annotated[str | None, option("For think: the language model whose answers are sampled.")] = None,
    seed: Seed = 0,
) -> None:
    """Build boundary pairs from the failed runs of a training split."""
    refuse_overwrite([output], sources)
    if model and prompt_format != "think":
        raise InputError("only `think` pairs are sampled; add --prompt-format think or leave out --model")
    tally, failed, sampler = Tally(), Shelf[Run](), None
    failed.extend(run for run in map(tally.add, stream_runs(*sources)) if run.fault_step is not None)
    if not failed:
        raise InputError("no failed run has a step label, so there is no boundary; see `forewarn data check`")
    if model:
        from forewarn.labelling.sampling import sampler_for

        sampler = sampler_for(model, seed=seed)
    built = count()
    pairs = (
        pair
        for place in tracked(range(len(failed)), "pairs")
        for pair in boundary_pairs(failed[place], prompt_format, sampler)
    )
    write_models(output, (pair for pair, _ in zip(pairs, built, strict=False)))
    runs = tally.summary()["runs"]
    print(f"{output}: {next(built)} pairs from {len(failed)} failed runs, of {runs} runs in all")


app.command("filter")(labelling.filter_runs)
app.command()(labelling.inject)
app.command()(labelling.label)
app.command()(labelling.check)
app.command()(routing.debates)
