"""`forewarn eval` and `forewarn speed`, which gather the commands that measure."""

import typer

from forewarn.cli import auditing, debugging, rectifying, routing, serving

app = typer.Typer(help="Measure a method beside its cheap rivals.", no_args_is_help=True)
app.command("auditor")(auditing.evaluate_auditor)
app.command("rectifier")(rectifying.evaluate_rectifier)
app.command("checker")(rectifying.evaluate_checker)
app.command("debugger")(debugging.evaluate_debugger)
app.command("router")(routing.evaluate_router)

speed = typer.Typer(help="Time your auditor, or the service under load.", no_args_is_help=True)
speed.command("audit")(serving.bench)
speed.command()(serving.load)
