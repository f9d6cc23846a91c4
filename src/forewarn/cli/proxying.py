"""`forewarn proxy`, and its benchmark `forewarn speed proxy`."""

from pathlib import Path
from typing import Annotated, Literal

from forewarn.auditor.resolving import resolve_auditor
from forewarn.checks.rules import Rules
from forewarn.cli.common import print_parts, print_result
from forewarn.cli.listening_options import Listening, Port
from forewarn.cli.model_options import ModelChoice, OptionalModelChoice, expands
from forewarn.cli.options import AsJson, option
from forewarn.errors import InputError
from forewarn.extras import require
from forewarn.runs import read_runs


@expands("model", OptionalModelChoice)
@expands("network", Listening)
def proxy(
    model: ModelChoice,
    network: Listening,
    upstream: Annotated[str, option("The base URL that the agent's client has now.")],
    on_alarm: Annotated[
        Literal["log", "retry", "block"], option("Change nothing, ask the model again, or replace the reply.")
    ] = "log",
    record: Annotated[Path | None, option("A JSON Lines file to which the runs are added.")] = None,
    rules: Annotated[
        Path | None, option("A Python file of your own checks, each of which is an alarm.")
    ] = None,
    retries: Annotated[int, option("How often to ask again before the reply is blocked.", min=0, max=10)] = 2,
    on_unjudged: Annotated[
        Literal["continue", "block"], option("What to do when the auditor or a rule fails.")
    ] = "continue",
    upstream_timeout: Annotated[float, option("Seconds that the upstream may be silent.", min=0.01)] = 600,
    port: Port = 8080,
    feedback: Annotated[bool, option("Tell the model what was wrong when it is asked again.")] = True,
) -> None:
    """Record and audit an agent through its model's address. Only its base URL changes."""
    is_judged = bool(model.model or rules)
    if not (is_judged or record):
        raise InputError("give --record FILE to collect runs, or --model or --rules to audit them")
    if not is_judged and on_alarm != "log":
        raise InputError(f"--on-alarm {on_alarm} needs something to raise alarms; add --model or --rules")
    if on_alarm == "log" and on_unjudged == "block":
        raise InputError("--on-alarm log changes no reply; choose retry or block, or leave out --on-unjudged")
    if on_alarm != "retry" and not feedback:
        raise InputError("--no-feedback changes only retries; add --on-alarm retry, or leave it out")
    if record and record.suffix.lower() in (".gz", ".csv", ".tsv", ".xlsx", ".parquet"):
        raise InputError(f"a recording is plain JSON Lines; record to {record.with_suffix('.jsonl')}")
    require("proxy", "aiohttp", "cachetools", "fastapi", "prometheus_client", "uvicorn")
    from forewarn.auditor import Auditor
    from forewarn.service.guard import Guard
    from forewarn.service.listening import guarded_socket, listen
    from forewarn.service.metrics import ProxyMetrics
    from forewarn.service.proxy.app import create_proxy
    from forewarn.service.proxy.recorder import Recorder
    from forewarn.service.proxy.relay import Proxy
    from forewarn.service.proxy.upstream import Upstream

    target, policy = Upstream(upstream, upstream_timeout), network.policy()
    with guarded_socket(network.host, port, policy) as listener:
        target.refuse_own(listener.getsockname()[1])
        own_rules = Rules.read(rules) if rules else None
        auditor = (
            resolve_auditor(model.model if "://" in model.model else model.load(), model.timeout)
            if model.model
            else None
        )
        metrics = ProxyMetrics(auditor if isinstance(auditor, Auditor) else None)
        guard = Guard(auditor, own_rules, metrics, model.timeout, policy.max_pending) if is_judged else None
        reporter = network.reporter()
        recorder = Recorder(record, guard.version if guard else None) if record else None
        app = create_proxy(
            Proxy(
                target,
                metrics,
                guard,
                recorder,
                reporter,
                on_alarm,
                on_unjudged,
                retries,
                gives_feedback=feedback,
            ),
            policy,
        )
        listen(app, listener, network.host, f"The proxy to {target.address}", auditor, is_proxy=True)


def proxy_speed(
    model: Annotated[str, option("The auditor for the proxy.")],
    runs: Annotated[list[str], option("A file or folder of runs to replay. May be repeated.")],
    streams: Annotated[int, option("How many streams to hold at once.", min=1, max=256)] = 200,
    seconds: Annotated[float, option("How long to hold them.", min=1)] = 120,
    litellm: Annotated[str | None, option("The `litellm` program, to time its proxy too.")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay runs through `forewarn proxy`, and measure its verdicts, its delay and its memory."""
    from forewarn.benchmarks.proxy import proxy_bench

    print_result(proxy_bench(model, read_runs(*runs), streams, seconds, litellm), as_json, print_parts)
