"""Commands that put an auditor to work: export, launch, serve and bench."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from forewarn.auditor.remote import KEY_VARIABLE
from forewarn.cli.common import AsJson, FileFormat, print_json, print_table
from forewarn.cli.model_options import ModelChoice, OptionalModelChoice, chooses_model, expands
from forewarn.errors import InputError
from forewarn.runs import read_runs


def export(
    model: Annotated[
        str, typer.Option(help="An auditor's or judge's folder, a checkpoint, or a Hugging Face name.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The new folder.")],
    adapter: Annotated[
        bool, typer.Option("--adapter/--merged", help="Keep the LoRA adapter apart from its base model.")
    ] = False,
    dtype: Annotated[str, typer.Option(help="float32 or, for a GPU, bfloat16 or float16.")] = "float32",
) -> None:
    """Write an auditor or judge that plain `vllm serve` loads, and print that command."""
    from forewarn.pipelines.export import export as write

    print(shlex.join(write(model, out, adapter, dtype)))


def launch(
    overrides: Annotated[list[str] | None, typer.Argument(help="section.key=value settings.")] = None,
    config: Annotated[str, typer.Option(help="A YAML file, or a name in configs/serve.")] = "one-gpu",
    only: Annotated[list[str] | None, typer.Option(help="Start just this engine. May be repeated.")] = None,
    print_only: Annotated[
        bool, typer.Option("--print", "--dry-run", help="Print the commands and start nothing.")
    ] = False,
    logs: Annotated[Path, typer.Option(help="The folder for the engines' logs.")] = Path("runs/engines"),
    vllm: Annotated[str, typer.Option(envvar="FOREWARN_VLLM", help="The vllm program.")] = "vllm",
) -> None:
    """Start vLLM engines in turn, and stop them all on exit."""
    from forewarn.service.engines import load_fleet
    from forewarn.service.launcher import run_fleet

    fleet = load_fleet(config, overrides or (), only or ())
    if print_only:
        print(*(fleet.shell_line(name, vllm) for name in fleet.running), sep="\n")
    else:
        run_fleet(fleet, vllm, logs)


@expands("model", OptionalModelChoice)
def serve(
    model: ModelChoice,
    overrides: Annotated[list[str] | None, typer.Argument(help="The router's settings as key=value.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Any address but loopback needs an API key.")] = "127.0.0.1",
    api_key: Annotated[
        str | None, typer.Option(envvar=KEY_VARIABLE, help="The bearer token that callers must send.")
    ] = None,
    max_pending: Annotated[int, typer.Option(min=1, help="Audits in progress before a 429.")] = 64,
    max_request_mb: Annotated[float, typer.Option(min=0.001, help="A larger request gets a 413.")] = 8,
    cache_gb: Annotated[float, typer.Option(min=0, help="The prefix cache of a model in process.")] = 2,
    router: Annotated[
        str | None, typer.Option(help="Also route, with this YAML file or name in configs/router.")
    ] = None,
    judge: Annotated[str | None, typer.Option(help="The router's judge, if not its config's.")] = None,
    traces: Annotated[Path, typer.Option(help="The router's records.")] = Path("runs/traces.jsonl"),
) -> None:
    """Serve an auditor at POST /v1/audit, the router at POST /v1/route, or both."""
    if not (model.model or router) or ((judge or overrides) and not router):
        raise InputError("give --model for an auditor, --router for the router and its settings, or both")
    from forewarn.router import Router
    from forewarn.service.gate import Policy
    from forewarn.service.server import run_service

    policy = Policy((api_key or "").strip() or None, round(max_request_mb * 1e6), max_pending)
    load_router = (
        partial(Router.load, router, overrides or (), judge=judge, traces=traces) if router else None
    )
    run_service(model.load if model.model else None, host, port, policy, round(cache_gb * 1e9), load_router)


@chooses_model
def bench(
    model: ModelChoice,
    runs: Annotated[list[str], typer.Option(help="A file or folder of runs. May be repeated.")],
    min_steps: Annotated[int, typer.Option(min=1, help="Leave out shorter runs.")] = 1,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Leave out longer runs.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Take only the first so many runs.")] = None,
    growth: Annotated[
        bool, typer.Option("--growth", help="Compare the first run with one ten times as long instead.")
    ] = False,
    stateless: Annotated[
        bool, typer.Option("--stateless", help="Send the whole run at each step, as to the service.")
    ] = False,
    file_format: FileFormat = None,
    as_json: AsJson = False,
) -> None:
    """Time a live audit against the published procedure, on the same engine and runs."""
    from forewarn.pipelines import bench as benchmarks

    found = read_runs(*runs, file_format=file_format)
    chosen = [run for run in found if min_steps <= len(run.steps) <= (max_steps or len(run.steps))][:limit]
    if not chosen:
        raise InputError(
            f"none of the {len(found)} runs has such a length; change --min-steps or --max-steps"
        )
    auditor = model.load()
    result = (
        benchmarks.growth(auditor, chosen[0], stateless)
        if growth
        else benchmarks.bench(auditor, chosen, stateless)
    )
    if as_json:
        print_json(result)
    else:
        _print_sides(result)


def _print_sides(result: dict[str, Any]) -> None:
    sides = {name: side for name, side in result.items() if isinstance(side, dict) and "seconds" in side}
    rows = {
        measure.replace("_", " "): [f"{side[measure]:,}" for side in sides.values()]
        for measure in next(iter(sides.values()))
    }
    print_table(list(sides), rows)
    for name, value in result.items():
        if isinstance(value, int | float):
            print(f"{name.replace('_', ' ')}: {value:,}")
    print(*result["notes"], sep="\n", end="\n" * bool(result["notes"]))
