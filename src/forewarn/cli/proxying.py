"""`forewarn proxy`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from forewarn.auditor.resolving import resolve_auditor
from forewarn.base.errors import InputError
from forewarn.base.extras import require
from forewarn.checks.rules import Rules
from forewarn.cli.listening_options import Listening, Port, Withholding
from forewarn.cli.model_options import ModelChoice, OptionalModelChoice, expands
from forewarn.cli.options import option
from forewarn.live.door import Door
from forewarn.live.handling import Handling


def _check(handling: Handling, rules: Rules | None) -> None:
    """Refuses an option that neither `--on-alarm` nor a rule's own action would ever use."""
    actions = {handling.on_alarm, *(rules.actions.values() if rules else ())}
    handling.check(actions)
    if handling.blocks_unjudged and actions == {"log"}:
        raise InputError("--on-alarm log changes no reply; choose retry or block, or leave out --on-unjudged")
    if not handling.gives_feedback and "retry" not in actions:
        raise InputError("--no-feedback changes only retries; add --on-alarm retry, or leave it out")
    if handling.webhook and "ask" not in actions:
        raise InputError("nothing would be sent to --webhook; add --on-alarm ask, or leave it out")


@expands("model", OptionalModelChoice)
@expands("network", Listening)
@expands("withholding", Withholding)
def proxy(
    model: ModelChoice,
    network: Listening,
    withholding: Withholding,
    upstream: Annotated[str, option("The base URL that the agent's client has now.")],
    on_alarm: Annotated[
        Literal["log", "retry", "block", "ask"],
        option("Change nothing, ask the model again, replace the reply, or ask a person."),
    ] = "log",
    record: Annotated[Path | None, option("A JSON Lines file to which the runs are added.")] = None,
    rules: Annotated[
        Path | None, option("A Python file of your own checks, each of which is an alarm.")
    ] = None,
    retries: Annotated[int, option("How often to ask again before the reply is blocked.", min=0, max=10)] = 2,
    on_unjudged: Annotated[
        Literal["continue", "block"],
        option("What to do when the auditor or a rule fails, or nobody answers."),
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
    if record and record.suffix.lower() in (".gz", ".csv", ".tsv", ".xlsx", ".parquet"):
        raise InputError(f"a recording is plain JSON Lines; record to {record.with_suffix('.jsonl')}")
    handling = withholding.handling(
        on_alarm=on_alarm, blocks_unjudged=on_unjudged == "block", retries=retries, gives_feedback=feedback
    )
    require("proxy", "aiohttp", "fastapi", "prometheus_client", "uvicorn")
    from forewarn.service.guard import Guard
    from forewarn.service.listening import guarded_socket, listen
    from forewarn.service.metrics import ProxyMetrics
    from forewarn.service.proxy.app import create_proxy
    from forewarn.service.proxy.recorder import Recorder
    from forewarn.service.proxy.relay import Proxy
    from forewarn.service.proxy.upstream import Upstream

    target, policy = Upstream(upstream, upstream_timeout), network.policy()

    def build(worker: int) -> tuple[Any, str]:
        _check(handling, own_rules := Rules.read(rules) if rules else None)
        is_remote = "://" in model.model
        served = model.served(policy.max_pending) if model.model and not is_remote else None
        auditor = resolve_auditor(model.model, model.timeout) if is_remote else served
        metrics = ProxyMetrics(served)
        door = Door(model.timeout, most_calls=policy.max_pending)
        guard = Guard(auditor, own_rules, metrics, door) if is_judged else None
        recorder = Recorder(record) if record else None
        app = create_proxy(Proxy(target, metrics, guard, recorder, network.reporter(), handling), policy)
        return app, f"The proxy to {target.address}"

    with guarded_socket(network.host, port, policy) as listener:
        target.refuse_own(listener.getsockname()[1])
        listen(build, listener, network.host, network.workers, is_proxy=True)
