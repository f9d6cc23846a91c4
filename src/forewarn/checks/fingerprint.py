"""A hash of the checks' code. A stored model keeps it, and so can tell when the checks have changed."""

import ast
import hashlib
from functools import cache
from pathlib import Path


def code_lines(source: str) -> list[str]:
    """Without imports, docstrings and comment lines, since those change no finding."""
    lines = source.split("\n")
    for node in ast.walk(ast.parse(source)):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.stmt) and (is_docstring or isinstance(node, ast.Import | ast.ImportFrom)):
            for number in range(node.lineno - 1, node.end_lineno or 0):
                lines[number] = ""
    return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]


@cache
def checks_fingerprint() -> str:
    folder = Path(__file__).parent
    # `effects` and `commands` tell the checks which calls write.
    effects = [folder.parent / "runs" / name for name in ("effects.py", "commands.py")]
    paths = [*sorted(folder.glob("*.py"), key=str), *effects]
    code = [code_lines(path.read_text(encoding="utf-8")) for path in paths]
    return hashlib.sha256(ascii(code).encode()).hexdigest()[:16]
