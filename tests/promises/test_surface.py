"""The names, flags and routes that the manual shows. Running this file pins new ones and removes none."""

import inspect
import runpy
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from forewarn.cli.commands import COMMANDS, load_command
from forewarn.scorers.rivals import NewValue
from forewarn.service.app import create_app

REFERENCE = runpy.run_path(str(Path(__file__).parents[2] / "scripts/python_reference.py"))
PINNED = Path(__file__).with_name("surface.txt")


def arguments(function):
    """In order, since a caller may pass them by position."""
    given = [item for item in inspect.signature(function).parameters.values() if item.name != "self"]
    return [
        f"{item.name}={'' if item.kind == item.KEYWORD_ONLY else place}" for place, item in enumerate(given)
    ]


def python_names():
    """Each name of the Python reference. Its members are pinned once, wherever else it can be imported."""
    seen = set()
    for module in (f"forewarn.{package}".rstrip(".") for package in (*REFERENCE["PACKAGES"], "")):
        for name in getattr(import_module(module), "__all__", ()):
            found, place = getattr(import_module(module), name), f"{module}.{name}"
            if id(found) in seen:
                yield place, []
                continue
            seen.add(id(found))
            members = {"": found} if inspect.isfunction(found) else {}
            if inspect.isclass(found):
                own = [vars(kind) for kind in found.__mro__ if kind.__module__.startswith("forewarn")]
                public = [
                    key
                    for held in own
                    for key in held
                    if key == "__init__" or not key.startswith(("_", "model_"))
                ]
                members = {f".{key}": getattr(found, key) for key in public}
            yield (
                place,
                list(found.model_fields) if inspect.isclass(found) and issubclass(found, BaseModel) else [],
            )
            for key, member in members.items():
                yield place + key, arguments(member) if inspect.isroutine(member) and callable(member) else []


def flags(name, command):
    for inner, own in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {inner}", own)
    yield name, [flag for option in command.params for flag in option.opts + option.secondary_opts]


def routes():
    api = create_app(NewValue(), router=object()).openapi()
    for path, methods in api["paths"].items():
        yield path, list(methods)
    for name in ("AuditRequest", "AuditReply", "RouteRequest", "Trace"):
        yield f"/{name}", list(api["components"]["schemas"][name]["properties"])


def current():
    commands = [row for name in COMMANDS for row in flags(f"forewarn {name}", load_command(name))]
    return {name: set(parts) for name, parts in (*python_names(), *commands, *routes())}


def pinned():
    rows = (line.partition(":") for line in PINNED.read_text().splitlines())
    return {name: set(parts.split()) for name, _, parts in rows}


def missing(wanted, present):
    return {
        name: parts - present.get(name, set())
        for name, parts in wanted.items()
        if name not in present or parts - present[name]
    }


def test_nothing_public_is_gone_and_nothing_new_is_unpinned():
    now, before = current(), pinned()
    assert missing(before, now) == {}
    assert missing(now, before) == {}, f"run {Path(__file__).name} to pin these"


if __name__ == "__main__":
    now, before = current(), pinned()
    merged = {name: now.get(name, set()) | before.get(name, set()) for name in sorted(now | before)}
    PINNED.write_text(
        "".join(" ".join([f"{name}:", *sorted(parts)]) + "\n" for name, parts in merged.items())
    )
