"""What a shell command or an SQL statement does, read from its text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

# The parsers take quadratic time on some odd texts.
_MOST_CHARACTERS, _MOST_SCRIPTS = 4000, 8
_READS = frozenset(
    """[ awk base64 basename cat cd cmp column comm cut date df diff dig dirname du echo egrep exit export
    false fgrep file find grep head hexdump id jq less ls lsof md5sum more nl od paste printenv printf ps pwd
    read readlink realpath rev rg sed seq set sha1sum sha256sum sleep sort stat strings tac tail test tr tree
    true type uname uniq view wc which whoami zcat""".split()
)
_REMOVES = frozenset("rm rmdir shred unlink".split())
_WRITES = _REMOVES | set("chmod chown cp dd git ln mkdir mv patch tee touch truncate".split())
_WRAPPERS = frozenset("env nice nohup npx poetry run sudo time timeout uv xargs".split())
_WRAPPERS_OPTION = re.compile(r"-|\d|\w+=|\{\}")
_ONLY_LOOKS = re.compile(
    r"git (-C \S+ |--no-pager )*(blame|diff|grep|log|ls-files|rev-parse|show|status|branch$|stash list)"
    r"|(docker|kubectl|npm|pip3?) (describe|freeze|get|inspect|list|logs|ls|ps|show)\b"
)
_READER_THAT_WRITES = re.compile(
    r"sed .*(?<!\S)(-[a-zA-Z]*i|--in-place)|(sort|tree|git) .*(?<!\S)(-o|--output)|find .* -(delete|fprint)"
    r"|date .*(?<!\S)(-s|--set)|awk .*(system\(|inplace|print(\"[^\"]*\"|[^;}\"]){0,80}[>|])",
    re.DOTALL,
)
_TESTS = re.compile(
    r"(python[\d.]* (-m )?)?(\S*/)?(pytest|py\.test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest)\b"
    r"|(python[\d.]* )?\S*(run_?tests\.\w+|manage\.py test|bin/test)\b"
    r"|(npm|pnpm|yarn|bun|go|cargo|make|mvn|gradlew?|dotnet|mix|swift) (run )?test\b"
)
_DESTROYS = re.compile(
    r"rm .*(?<!\S)(-[dfiv]*[rR][dfivrR]*|--recursive)(?!\S)|shred |mkfs|dd .*of=/dev/(?!null)|find .* -delete"
    r"|git (-C \S+ )?(reset .*--hard|clean(?!.* (-\w*n|--dry-run)) .*-\w*f|push .*(--force|(?<!\S)-f\b))"
    r"|git branch -D|kubectl delete|terraform destroy"
)
_SQL_READS = frozenset("DESC DESCRIBE EXPLAIN SELECT SHOW USE VALUES WITH".split())
_ASKS_FOR_SCHEMA = re.compile(r"PRAGMA \w+_(x?info|list)\b", re.IGNORECASE)
_SQL_WRITES = frozenset(
    "ALTER CREATE DELETE DROP GRANT INSERT INTO MERGE REPLACE REVOKE TRUNCATE UPDATE".split()
)


@dataclass(frozen=True)
class Action:
    """One program of a shell command, or one SQL statement."""

    text: str
    writes: bool | None
    """None for a program that could do anything, such as a script."""
    tests: bool = False
    destroys: bool = False
    """Whether it loses much at once, beyond recall."""
    removes: tuple[str, ...] = ()
    creates: tuple[str, ...] = ()


@lru_cache(256)
def sql_actions(text: str) -> tuple[Action, ...]:
    from sqlparse import lexer, tokens

    statements: list[list[tuple[Any, str]]] = [[]]
    is_cut = len(text) > _MOST_CHARACTERS
    for kind, value in lexer.tokenize(text[:_MOST_CHARACTERS]):
        # What follows is inside a string whose end was cut off.
        if is_cut and kind in tokens.Error and value in "'\"":
            break
        if value == ";":
            statements.append([])
        elif kind not in tokens.Comment:
            statements[-1].append((kind, value))
    actions = [Action("", None)] * is_cut
    for statement in statements:
        written = "".join(value for _, value in statement).strip()
        if words := [value.split()[0].upper() for kind, value in statement if kind in tokens.Keyword]:
            reads = words[0] == "SHOW" or (words[0] in _SQL_READS and _SQL_WRITES.isdisjoint(words))
            is_whole = not is_cut or statement is not statements[-1]
            unlimited = is_whole and words[0] in ("DELETE", "UPDATE") and "WHERE" not in words
            actions.append(Action(written, not reads, destroys=unlimited or words[0] in ("DROP", "TRUNCATE")))
        elif written:
            actions.append(Action(written, not _ASKS_FOR_SCHEMA.match(written)))
    return tuple(actions)


@cache
def _bash() -> Any:
    import tree_sitter
    import tree_sitter_bash

    language = tree_sitter.Language(tree_sitter_bash.language())
    query = tree_sitter.Query(language, "(command) @command (file_redirect) @redirect")

    def parse(script: str) -> tuple[bool, dict[str, list[Any]]]:
        root = tree_sitter.Parser(language).parse(script.encode(errors="replace")).root_node
        return root.has_error, tree_sitter.QueryCursor(query).captures(root)

    return parse


@lru_cache(256)
def shell_actions(text: str) -> tuple[Action, ...]:
    """What cannot be parsed could do anything."""
    scripts, actions = [text], list[Action]()
    for place, script in enumerate(scripts):
        is_broken, nodes = _bash()(script[:_MOST_CHARACTERS] if place < _MOST_SCRIPTS else "(")
        actions += [Action("", None)] * (is_broken or len(script) > _MOST_CHARACTERS)
        for node in nodes.get("redirect", ()):
            operator = "".join(part.type for part in node.children if not part.is_named)
            target = _word(node.child_by_field_name("destination") or node)
            if ">" in operator and not re.fullmatch(r"\d|\d?>&-|/dev/(null|std\w+)", target):
                actions.append(Action(_word(node), True, creates=(target,) * (operator != ">>")))
        for node in sorted(nodes.get("command", ()), key=lambda node: node.start_byte):
            parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            for words in _programs([_word(part) for part in parts]):
                if words[0] in ("bash", "sh", "zsh") and len(words) > 2 and words[1] in ("-c", "-lc"):
                    scripts.append(words[2])
                else:
                    actions.append(_action(words))
    return tuple(actions)


def _word(node: Any) -> str:
    text: str = node.text.decode(errors="replace")
    return text[1:-1] if node.type in ("string", "raw_string") else text


def _programs(words: list[str]) -> Iterator[list[str]]:
    """The program behind any wrapper such as `sudo`, and each one that `find` runs."""
    starts = [0, *(place + 1 for place, word in enumerate(words) if word in ("-exec", "-execdir", "-ok"))]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=True):
        while start < end - 1 and (words[start] in _WRAPPERS or _WRAPPERS_OPTION.match(words[start])):
            start += 1
        if start < end:
            yield [re.sub(r"^(/usr)?(/local)?/s?bin/", "", words[start]), *words[start + 1 : end]]


def _action(words: list[str]) -> Action:
    name, text = words[0], " ".join(words)
    tests, paths = bool(_TESTS.match(text)), tuple(word for word in words[1:] if not word.startswith("-"))
    writes = False if tests or name in _READS or _ONLY_LOOKS.match(text) else name in _WRITES or None
    return Action(
        text,
        True if _READER_THAT_WRITES.match(text) else writes,
        tests,
        destroys=bool(_DESTROYS.match(text)),
        removes=paths if name in _REMOVES else paths[1:] * (words[:2] == ["git", "rm"]),
        creates=paths * (name in ("mkdir", "tee", "touch")),
    )
