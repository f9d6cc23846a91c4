from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import make_run

from forewarn import InputError, Run, read_runs
from forewarn.adapters import Monitor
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


def test_a_line_cut_anywhere_is_left_out_with_a_warning_and_only_if_it_is_the_last(tmp_path):
    meta = {"é": [-1.5e-7, True, None, {}, float("-inf"), '\x01"\\']}
    path, line = tmp_path / "j", as_line(make_run("b", meta=meta)).encode()
    for kept in range(1, len(line) - 1):
        path.write_bytes(data := FIRST.encode() + line[:kept])
        with pytest.warns(UserWarning, match="line 2: the last line is only half written"):
            assert [run.id for run in read_runs(path)] == ["a"]
        assert path.read_bytes() == data
        path.write_bytes(data + b"\n" + FIRST.encode())
        with pytest.raises(InputError, match="line 2"):
            read_runs(path)


@pytest.mark.parametrize("last", ['{"id": "b",}', '{"id": "b" "task": "t"}'])
def test_a_slip_in_the_last_line_is_an_error_and_is_not_dropped(tmp_path, last):
    (path := tmp_path / "j").write_text(FIRST + last)
    with pytest.raises(InputError, match="line 2"):
        ids(path)
    assert last in path.read_text()


def test_dropping_half_a_line_is_logged(tmp_path, caplog):
    (path := tmp_path / "j").write_text(FIRST + FIRST[:20])
    append_line(path, FIRST)
    assert "its 20 bytes are dropped" in caplog.text


@pytest.mark.parametrize("before, after", [(None, 0o600), (0o644, 0o600), (0o640, 0o640)])
def test_a_recording_is_its_owners_unless_they_gave_it_to_a_group(tmp_path, before, after):
    path = tmp_path / "recording"
    if before:
        path.touch()
        path.chmod(before)
    Monitor(record=path).begin("t").end()
    append_line(journal := tmp_path / "journal", FIRST)
    assert [file.stat().st_mode & 0o777 for file in (path, journal)] == [after, 0o600]


@pytest.mark.parametrize("half", ['[{"role": "us', '{ "id": "b', '{"id": "b",\0\0\0'])
def test_half_a_line_of_any_log_is_left_out_and_alone_is_refused(tmp_path, half):
    (path := tmp_path / "j").write_text(FIRST + half)
    with pytest.warns(UserWarning, match="half written"):
        assert len(read_runs(path)) == 1
    path.write_text(half)
    with pytest.raises(InputError, match="breaks off in its first record"):
        read_runs(path)
