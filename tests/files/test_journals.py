from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import make_run

from forewarn import InputError, Run
from forewarn.base.files.journals import append_line, read_journal
from forewarn.base.files.storage import as_line

FIRST, LONG = as_line(make_run("a")), as_line(make_run("b", texts=["é" * 100_000]))


def ids(path):
    return [run.id for run in read_journal(path, Run)]


@pytest.mark.parametrize("before", ["", FIRST])
@pytest.mark.parametrize("kept", [1, 2, 150_000, 150_001, -2])
@pytest.mark.parametrize("read_first", [True, False])
def test_a_line_that_a_kill_cut_is_dropped_and_no_other(tmp_path, before, kept, read_first):
    (path := tmp_path / "j").write_bytes(before.encode() + LONG.encode()[:kept])
    if read_first:
        assert ids(path) == ["a"] * bool(before)
    append_line(path, LONG)
    assert path.read_text() == before + LONG


@pytest.mark.parametrize("last", [FIRST.strip(), FIRST.strip() * 2, "a note"])
def test_an_unended_line_that_no_kill_made_is_kept(tmp_path, last):
    (path := tmp_path / "j").write_text(last)
    append_line(path, FIRST)
    assert path.read_text() == f"{last}\n{FIRST}"


def test_damage_in_the_middle_is_named(tmp_path):
    (path := tmp_path / "j").write_text(f'{FIRST}{{"id\n{FIRST}')
    with pytest.raises(InputError, match="line 2"):
        ids(path)


def test_writers_at_once_add_whole_lines(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: append_line(tmp_path / "j", LONG), range(24)))
    assert ids(tmp_path / "j") == ["b"] * 24
