"""A folder with inputs for every command, and one server for every model that they call."""

import json
import shutil

import pytest
import yaml
from helpers import write_lines
from routers import make_scene, router_config
from servers import ScriptedServer, chat_reply, embeddings_reply

from forewarn import write_runs
from forewarn.auditor.folder import Settings, write_settings
from forewarn.base.files.storage import write_models
from forewarn.labelling.simulate import practice_tasks, simulate


def instance(schema, named):
    """The simplest value that fits a JSON schema."""
    if "$ref" in schema:
        return instance(named[schema["$ref"].rpartition("/")[2]], named)
    if "anyOf" in schema:
        return instance(schema["anyOf"][0], named)
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return choices[0]
    if schema["type"] == "object":
        return {key: instance(field, named) for key, field in schema["properties"].items()}
    if schema["type"] == "array":
        return [instance(schema["items"], named)]
    return {"string": "some words", "integer": 1, "number": 1, "boolean": False}[schema["type"]]


def well_formed(body):
    if "input" in body:
        return embeddings_reply(body)
    if schema := body.get("response_format", {}).get("json_schema", {}).get("schema"):
        return chat_reply(json.dumps(instance(schema, schema.get("$defs"))))
    return chat_reply("Answer: 4")


@pytest.fixture
def models(tmp_path):
    with ScriptedServer(well_formed, [{"id": "chat"}]) as server:
        (tmp_path / "router.yaml").write_text(yaml.safe_dump(router_config(server.url).model_dump()))
        yield server


@pytest.fixture
def inputs(tmp_path, tiny_model):
    """Writes inputs of a size."""
    write_settings(shutil.copytree(tiny_model, tmp_path / "auditor"), Settings())

    def write(size):
        runs = simulate(practice_tasks(1), 4 * size)
        write_runs(tmp_path / "in.jsonl", runs)
        unlabelled = (run.model_copy(update={"label": None}) for run in runs if not run.succeeded)
        write_runs(tmp_path / "failed.jsonl", list(unlabelled)[:size])
        write_lines(
            tmp_path / "tasks.jsonl", [{"question": f"{n} + 2", "answer": n + 2} for n in range(size)]
        )
        scenes = [make_scene(n + 1, id=f"s{n}", questions=[{"text": "Now?"}]) for n in range(size)]
        write_models(tmp_path / "scenes.jsonl", scenes)
        indicators = [{"name": f"N{n}", "definition": f"d{n}", "trigger": f"t{n}"} for n in range(size)]
        write_lines(tmp_path / "indicators.jsonl", indicators)

    return write
