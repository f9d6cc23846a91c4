from contextlib import ExitStack

import pytest
from routers import Parts, RuleJudge, router_config
from servers import ScriptedServer

from forewarn.router import Router
from forewarn.router.panel import Panel


@pytest.fixture
def routing(tmp_path):
    with ExitStack() as stack:

        def start(judge=None, settings=(), **parts):
            server = stack.enter_context(ScriptedServer(Parts(**parts)))
            config = router_config(server.url, **dict(settings))
            return Router(Panel(config), judge or RuleJudge(), tmp_path / "traces.jsonl"), server

        yield start
