import ast
import json
import runpy
from importlib import import_module

import pytest
from helpers import ROOT, run_script, transcript
from servers import ScriptedServer, chat_reply, service

from forewarn import read_runs


def answer(body):
    tools = [tool["function"]["name"] for tool in body.get("tools", [])]
    if "Nimbus" in str(body):
        return chat_reply("Take the BAD lamp.")
    if not tools:
        return chat_reply("Search for a lamp.")
    arguments = json.dumps({"item": "lamp", "max_price": 120} if tools == ["search"] else {})
    call = {"id": tools[0], "type": "function", "function": {"name": tools[0], "arguments": arguments}}
    return chat_reply(None, "tool_calls", tool_calls=[call])


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/with_*.py")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_an_example_runs_and_is_stopped(example, scripted_auditor, tmp_path):
    with ScriptedServer(answer) as chat, service(scripted_auditor) as url:
        done = run_script(example, cwd=tmp_path, AUDITOR=url, CHAT_URL=chat.url)
    handoff = ["transfer_to_buyer"] if example.stem == "with_openai_agents" else []
    assert f"Forewarn stopped the team: step {3 + len(handoff)} by 'buyer'" in done.stdout
    (run,) = read_runs(tmp_path / "recorded.jsonl")
    assert [agent for agent, _ in transcript(run)] == ["planner", *handoff, "buyer", "search", "buyer"]
    assert "planner: " in run.meta["system"] and "buyer: " in run.meta["system"]
    assert "search" in [tool["function"]["name"] for tool in run.meta["tools"]]


def forewarn_imports(path):
    """Each module and name that the file imports from Forewarn. A whole module has no name."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("forewarn"):
            yield from ((node.module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names if alias.name.startswith("forewarn"))


def test_the_examples_import_only_public_names():
    listed = runpy.run_path(str(ROOT / "scripts/python_reference.py"))["PACKAGES"]
    packages = {"forewarn", *(f"forewarn.{name}" for name in listed)}
    imports = [(path, *found) for path in ROOT.glob("examples/**/*.py") for found in forewarn_imports(path)]
    internal = [
        (path.name, module, name)
        for path, module, name in imports
        if module not in packages or (name and name not in import_module(module).__all__)
    ]
    assert imports and internal == []
