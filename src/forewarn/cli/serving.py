"""Commands that put an auditor to work: export, launch, serve and speed."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from forewarn.base.errors import InputError
from forewarn.cli.common import print_parts, print_result, print_table
from forewarn.cli.listening_options import Listening, Port, Withholding
from forewarn.cli.model_options import BaseUrl, ModelChoice, OptionalModelChoice, chooses_model, expands
from forewarn.cli.options import AsJson, FileFormat, Limit, Overrides, option, out_option
from forewarn.runs import read_runs
from forewarn.runs.summary import agents_steps


def export(
    model: Annotated[str, option("An auditor's or judge's folder, a checkpoint, or a Hugging Face name.")],
    out: Annotated[Path, out_option("The new folder.")],
    adapter: Annotated[
        bool, option("Keep the LoRA adapter apart from its base.", "--adapter/--merged")
    ] = False,
    dtype: Annotated[
        str | None, option("float32, bfloat16 or float16. Default: float32, or bfloat16 for an adapter.")
    ] = None,
    scores: Annotated[Path | None, option("Its metrics.json. Default: the quickstart's.")] = None,
    push: Annotated[str | None, option("Upload it to this Hugging Face repository, private if new.")] = None,
) -> None:
    """Write an auditor or judge that plain `vllm serve` loads, and print that command."""
    from forewarn.pipelines import export as exporting

    print(shlex.join(exporting.export(model, out, adapter, dtype, scores)))
    if push:
        exporting.upload(out, push)


def launch(
    overrides: Overrides = None,
    config: Annotated[str, option("A YAML file, or a name in configs/serve.")] = "one-gpu",
    only: Annotated[list[str] | None, option("Start just this engine. May be repeated.")] = None,
    print_only: Annotated[bool, option("Only print the commands.", "--dry-run")] = False,
    logs: Annotated[Path, option("The folder for the engines' logs.")] = Path("runs/engines"),
    vllm: Annotated[str, option("The vllm program.", envvar="FOREWARN_VLLM")] = "vllm",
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
@expands("network", Listening)
@expands("withholding", Withholding)
def serve(
    model: ModelChoice,
    network: Listening,
    withholding: Withholding,
    overrides: Overrides = None,
    port: Port = 8000,
    rules: Annotated[Path | None, option("A Python file of your own checks, each an alarm.")] = None,
    cache_gb: Annotated[float, option("The prefix cache of a model in process.", min=0)] = 2,
    router: Annotated[str | None, option("Also route, with this router config.")] = None,
    judge: Annotated[str | None, option("The router's judge, if not its config's.")] = None,
    traces: Annotated[Path, option("The router's records.")] = Path("runs/traces.jsonl"),
) -> None:
    """Serve an auditor to your own code, LiteLLM and OpenTelemetry. Or serve the router, or both."""
    if not (model.model or rules or router) or ((judge or overrides) and not router):
        raise InputError("give --model or --rules, or --router for the router and its settings, or both")
    from forewarn.checks.rules import Rules
    from forewarn.router import Router
    from forewarn.service.app import REMEMBERING, create_app
    from forewarn.service.listening import guarded_socket, listen

    policy, handling = network.policy(), withholding.handling()

    def build(worker: int) -> tuple[Any, str]:
        reporter, own_rules = network.reporter(), Rules.read(rules) if rules else None
        handling.check(own_rules.actions.values() if own_rules else ())
        served = model.served(policy.max_pending, cache_gb) if model.model else None
        config = None if worker else router
        routing = Router.load(config, overrides or (), judge=judge, traces=traces) if config else None
        who = f"Auditor {served.version}" if served else "The service"
        return create_app(served, policy, routing, reporter, own_rules, handling), who

    with guarded_socket(network.host, port, policy) as listener:
        listen(build, listener, network.host, network.workers, remembering=REMEMBERING)


@chooses_model
def bench(
    model: ModelChoice,
    runs: Annotated[list[str], option("A file or folder of runs. May be repeated.")],
    min_steps: Annotated[int, option("Leave out shorter runs.", min=1)] = 1,
    max_steps: Annotated[int | None, option("Leave out longer runs.", min=1)] = None,
    limit: Limit = None,
    growth: Annotated[bool, option("Time one run, and one ten times as long.", "--growth")] = False,
    stateless: Annotated[bool, option("Send the whole run at each step.", "--stateless")] = False,
    file_format: FileFormat = None,
    as_json: AsJson = False,
) -> None:
    """Time a live audit against the published procedure, on the same engine and runs."""
    from forewarn.evaluation import speed

    found = read_runs(*runs, file_format=file_format)
    fitting = (run for run in found if min_steps <= len(run.steps) <= (max_steps or len(run.steps)))
    if not (chosen := list(filter(agents_steps, fitting))[:limit]):
        raise InputError(
            f"none of the {len(found)} runs has an agent's step and such a length; "
            "change --runs, --min-steps or --max-steps"
        )
    auditor = model.load()
    result = (
        speed.growth(auditor, chosen[0], stateless) if growth else speed.bench(auditor, chosen, stateless)
    )
    print_result(result, as_json, _print_sides)


def load(
    model: Annotated[str, option("The auditor to serve.")],
    runs: Annotated[list[str], option("A file or folder of runs for the teams to take. May be repeated.")],
    teams: Annotated[int, option("How many teams each take a step a second.", min=1, max=10_000)] = 200,
    seconds: Annotated[float, option("How long the load lasts.", min=1)] = 120,
    workers: Annotated[int, option("The service's processes.", min=1, max=256)] = 1,
    overload: Annotated[bool, option("Have the teams ask eight times the capacity.", "--overload")] = False,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
) -> None:
    """Start `forewarn serve`, and measure it under many teams and under huge steps."""
    from forewarn.service.load import load_bench

    options = ["--model", model, "--workers", str(workers), *(["--base-url", base_url] if base_url else [])]
    print_result(
        load_bench(options, read_runs(*runs), teams, seconds, overload, workers), as_json, print_parts
    )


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
    for note in result["notes"]:
        print(note)
