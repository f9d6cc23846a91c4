"""`forewarn eval` and `forewarn speed`, which gather the commands that measure."""

import typer

from forewarn.cli import (
    auditing,
    debugging,
    indicators,
    learning,
    proxying,
    rectifying,
    routing,
    scanning,
    serving,
    team_evaluating,
    training,
)

app = typer.Typer(help="Measure a method beside its cheap rivals.", no_args_is_help=True)
app.command("auditor")(auditing.evaluate_auditor)
app.command("real")(learning.evaluate_real)
app.command("scan")(scanning.evaluate_scan)
app.command("rectifier")(rectifying.evaluate_rectifier)
app.command("checker")(team_evaluating.evaluate_checker)
app.command("vote")(team_evaluating.evaluate_vote)
app.command("debugger")(debugging.evaluate_debugger)
app.command("router")(routing.evaluate_router)

speed = typer.Typer(
    help="Time a live audit, the service, the proxy, training or retrieval.", no_args_is_help=True
)
speed.command("audit")(serving.bench)
speed.command()(serving.load)
speed.command("proxy")(proxying.proxy_speed)
speed.command("training")(training.speed)
speed.command("retrieval")(indicators.speed)
