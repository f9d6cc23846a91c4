import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from library import result

from forewarn.runs import ToolCall
from forewarn.runs.briefing import Briefing
from forewarn.runs.commands import shell_actions, sql_actions
from forewarn.runs.effects import Writes, is_refusal

SHELL_READS = [
    "ls -la",
    "cd src && grep -rn 'rm -rf' . | head -5",
    'echo "a > b" 2>/dev/null',
    "cat notes.txt 2>&1 >&2",
    "sed -n '1,20p' main.py",
    "find . -name '*.py' -exec wc -l {} \\;",
    "find . -type f | xargs -I {} /usr/bin/stat {}",
    "awk '$2 > 5 {print $1}' table.txt",
    "git -C repo log --oneline",
    "DEBUG=1 timeout 60 python -m pytest -q tests",
    "for name in $(ls); do du -s $name; done",
    "wc -l < notes.txt",
    "ls 2>&-",
    "awk '{print $1 \"|\" $2}' table.txt",
    "bash -lc 'cat notes.txt'",
]
SHELL_WRITES = [
    "ls > listing.txt",
    "echo hello >> log.txt",
    "ls &> listing.txt",
    "ls > listing.txt 2",
    "cat <<'EOF' > main.py\nprint(1)\nEOF",
    "cat > main.py <<EOF\nls\nEOF",
    "sed -i 's/a/b/' main.py",
    "sort -o sorted.txt names.txt",
    "ls; sudo rm notes.txt",
    'echo "$(touch flag)"',
    "find . -name '*.log' -delete",
    "find . -exec rm {} +",
    "ls | xargs rm",
    "awk '{print > \"out\"}' table.txt",
    "git commit -m status",
    "sh -c 'mv a b'",
    "python migrate.py",
    "./cat",
    "$EDITOR notes.txt",
    "echo 'never closed",
    "ls " + "a " * 20_000 + "; rm notes.txt",
]
SQL_READS = [
    "show create table loans",
    "DESC loans;",
    "PRAGMA table_info(loans)",
    "select replace(title, 'a', 'b') from loans where note = 'DELETE; DROP'",
    "-- update\nWITH late AS (SELECT * FROM loans) SELECT `delete` FROM late",
]
SQL_WRITES = [
    "update loans set due = 1 where id = 2",
    "SELECT 1; DROP TABLE loans",
    "WITH gone AS (DELETE FROM loans RETURNING *) SELECT * FROM gone",
    "SELECT * INTO copy FROM loans",
    "create or replace view late as select 1",
    "CALL tidy()",
    "SELECT 1; PRAGMA user_version = 2",
]


def writes(name, arguments, tools=(), listed=None):
    judge = Writes(Briefing.checked("", None, list(tools)).tools, listed)
    return judge(name, judge.actions(ToolCall(name=name, arguments=arguments)))


@pytest.mark.parametrize("command", SHELL_READS + SHELL_WRITES, ids=lambda command: command[:40])
def test_a_shell_call_goes_by_its_command(command):
    assert writes("bash", {"command": command}) == (command in SHELL_WRITES)


@pytest.mark.parametrize("statement", SQL_READS + SQL_WRITES)
def test_a_database_call_goes_by_its_statement(statement):
    assert writes("run_sql", {"query": statement}) == (statement in SQL_WRITES)


def test_a_command_is_found_however_the_tool_takes_it():
    assert not writes("terminal", "ls")
    assert not writes("exec", {"cmd": ["bash", "-lc", "ls | wc"]})
    assert not writes("run", {"input": "ls"}, [{"name": "run", "description": "Runs a shell script."}])
    assert writes("query", {"statement": "DELETE FROM loans"})
    assert not writes("search", {"query": "drop table tennis"})
    assert not writes("search_shell_manual", {"query": "how to quote"})
    assert writes("send_note", {"body": "ls"})


def test_what_the_user_declares_not_to_write_never_does():
    assert not writes("bash", {"command": "rm a"}, listed=["renew"])
    assert not writes("bash", {"command": "rm a"}, [{"name": "bash", "writes": False}])
    assert [writes("bash", {"command": own}, listed=["bash"]) for own in ("rm a", "ls")] == [True, False]


@pytest.mark.parametrize("mark", [".", "_", "__", "-"])
def test_a_namespace_may_be_a_verb_in_any_spelling(mark):
    assert all(writes(mark.join(name), {}) for name in [("search", "delete_index"), ("list", "add_item")])
    assert not writes(mark.join(("transfer", "get_limit")), {})
    assert not any(writes(name, {}) for name in ("get_delete_policy", "list_update_history", "can_send_mail"))


def test_what_only_looks_destructive_is_not():
    long = "word " * 1000
    for text in (
        f"UPDATE loans SET note = '{long}' WHERE id = 1",
        f"INSERT INTO a VALUES ('b; drop {long}')",
    ):
        assert not any(action.destroys for action in sql_actions(text))
    assert any(action.destroys for action in sql_actions(f"DELETE FROM loans; SELECT '{long}'"))
    for text in ("rm 'my -report.txt'", "git clean -nf", "dd if=/dev/zero of=blank.img"):
        assert not any(action.destroys for action in shell_actions(text))
    for text in ("rm -fr data", "git clean -fd", "git -C repo reset --hard", "dd if=a.img of=/dev/sdb"):
        assert any(action.destroys for action in shell_actions(text))


def test_an_exit_code_may_come_first():
    outputs = ["<returncode>1</returncode>\n<output>x</output>", "Exit code: 2\nx", "Exit code: 0\nx"]
    assert [is_refusal(result("bash", text)) for text in outputs] == [True, True, False]


@pytest.mark.parametrize("piece", ["$(", "'", "/*", "<<A\n", "sh -c ", "a|", "(", "[", "$a$ ", "-exec "])
def test_odd_commands_take_little_time(piece):
    started = time.process_time()
    shell_actions(piece * 100_000), sql_actions(piece * 100_000)
    assert time.process_time() - started < 1


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*"'\"$(){}<>|&;\n\\ `#é\ud800\0", "<<E", "E", "ls", "sh -c", "-exec"])))
def test_nothing_that_follows_a_write_makes_it_a_read(pieces):
    assert writes("bash", {"command": "rm notes.txt\n" + "".join(pieces)})
    assert writes("sql", {"command": "DROP TABLE loans;" + "".join(pieces)})
