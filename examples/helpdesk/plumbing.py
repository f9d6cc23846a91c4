"""Files that survive an interruption, and `forewarn proxy` in a process of its own."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from importlib.metadata import distributions

from filelock import FileLock, Timeout

from forewarn import InputError

LIBRARIES = ("forewarn", "torch", "transformers", "trl", "peft", "accelerate", "datasets")


def write_json(path, value):
    """The file appears only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{threading.get_native_id()}.tmp")
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    draft.replace(path)


def whole_lines(path):
    """The file's lines, if it exists. Half a line that an interruption left is cut off."""
    lines = path.read_bytes().splitlines(keepends=True) if path.is_file() else []
    if lines and not lines[-1].endswith(b"\n"):
        os.truncate(path, path.stat().st_size - len(lines.pop()))
    return lines


@contextmanager
def study_folder(out, model):
    """One command at a time writes in `out`, and always for the same model."""
    if out.is_file():
        raise InputError(f"{out} is a file; give a folder")
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"another command is writing {out}; wait for it or choose another output") from None
    with lock:
        if not (manifest := out / "run.json").is_file():
            versions = {name: found.version for name in LIBRARIES for found in distributions(name=name)}
            write_json(
                manifest, {"format": 1, "config": {"model": model}, "hashes": {}, "versions": versions}
            )
        if (first := json.loads(manifest.read_bytes())["config"].get("model")) != model:
            raise InputError(
                f"cannot resume {out}: model was {first}, now {model}; restore that or choose another --out"
            )
        yield


@contextmanager
def proxy(*options):
    """Start the proxy on a free port, and give its base URL."""
    command = [sys.executable, "-m", "forewarn", "proxy", "--port", "0", "--api-key", "", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = ""
            for line in process.stderr:
                if port := re.search(r"is listening on .*:(\d+)", line):
                    # A full pipe would block the proxy.
                    threading.Thread(target=process.stderr.read, daemon=True).start()
                    yield f"http://127.0.0.1:{port[1]}/v1"
                    return
            raise InputError(f"`forewarn proxy` did not start: {line.strip().removeprefix('error: ')}")
        finally:
            process.kill()
