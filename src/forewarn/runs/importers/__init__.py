"""Reading runs from any supported file, folder or hub data set."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.records import (
    STDIN,
    Located,
    OnBad,
    flattened,
    read_values,
    refuse,
    shown,
    stream_records,
    unpacked,
)
from forewarn.base.files.storage import located, skippable
from forewarn.base.user_code import is_reference
from forewarn.runs.additions import GrowingRuns, is_addition, may_grow
from forewarn.runs.corrections import USED_TWICE, each_once
from forewarn.runs.importers import (
    aftraj,
    agentrx,
    atif,
    chats,
    claude_code,
    codex,
    crewai,
    inspect_ai,
    openhands,
    pi,
    reasoning,
    swe_agent,
    tau2,
    whowhen,
    workbench,
)
from forewarn.runs.importers.losses import losses
from forewarn.runs.importers.messages import is_message
from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.importers.own import own_converter
from forewarn.runs.importers.request_logs import RequestLog
from forewarn.runs.importers.traces import langfuse, langsmith
from forewarn.runs.importers.traces.collector import Traces
from forewarn.runs.importers.traces.envelopes import Span, is_trace, spans_in
from forewarn.runs.masking import masked
from forewarn.runs.parts import first_of
from forewarn.runs.references import ignored_tools, labelled_by_reference
from forewarn.runs.schema import Run

_UNREADABLE_CALLS = (
    "some runs get no label from their expected_calls, "
    'which must be a list such as [{"name": …, "arguments": {…}}]'
)
_MASKED = "some runs hold a key, token or password from the environment, so it is masked"
Source = str | PathLike[str]

_FILE_NAME = re.compile(r".*\.(json|jsonl|ndjson|parquet|eval|traj)(\.gz)?", re.IGNORECASE)
_NO_RUNS = "no runs found; give a JSON, JSON Lines or Parquet file of runs"
_COMPANIONS = {aftraj.SPLIT_FILE, agentrx.LABEL_FILE}


class LabelWarning(UserWarning):
    """A label that does not fit its run, or other doubtful input that was still read."""


@dataclass(frozen=True)
class Importer:
    matches: Callable[[Record], bool]
    convert: Callable[[Record, Origin], Run | list[Run] | None] | None
    """None for spans, which make runs only once all of them are in."""
    session: Callable[[Record, Origin], str | None] | None = None
    """For a log with many records to a run. Those of a file with one key come as `{"records": [...]}`."""
    spans: Callable[[Record], Iterable[Span]] = spans_in


def _has(*keys: str) -> Callable[[Record], bool]:
    return lambda record: all(key in record for key in keys)


def _unless_a_chat(matches: Callable[[Record], bool]) -> Callable[[Record], bool]:
    """A user's chat record may have any other fields, and so resemble a tool's."""
    return lambda record: not chats.is_own_chat(record) and matches(record)


def _own(record: Record, origin: Origin) -> Run:
    """Forewarn's own format. A table has nulls for missing fields, and may hold nested ones as JSON."""
    fields = {key: value for key, value in record.items() if value is not None or key not in Run.model_fields}
    return Run.model_validate(
        fields | {key: unpacked(fields[key]) for key in ("steps", "label", "meta") if key in fields}
    )


IMPORTERS = {
    "forewarn": Importer(
        lambda record: ("task" in record and "steps" in record) or is_addition(record), _own
    ),
    "aftraj": Importer(_has("conv_id", "turns"), aftraj.convert),
    "who-and-when": Importer(whowhen.matches, whowhen.convert),
    "tau-bench": Importer(agentrx.is_tau_bench, agentrx.from_tau_bench),
    "agentrx": Importer(_has("task_id", "traj", "reward"), agentrx.convert),
    "tau2": Importer(tau2.is_results, tau2.convert),
    "workbench": Importer(_has("query", "full_response"), workbench.convert),
    "processbench": Importer(_has("problem", "steps", "label"), reasoning.from_processbench),
    "bigbench-mistake": Importer(_has("input", "steps", "mistake_index"), reasoning.from_bigbench),
    "gsm8k-solutions": Importer(reasoning.is_gsm8k_solutions, reasoning.from_gsm8k_solutions),
    "atif": Importer(_has("schema_version", "steps"), atif.convert),
    "inspect": Importer(inspect_ai.matches, inspect_ai.convert),
    "claude-code": Importer(_unless_a_chat(claude_code.matches), claude_code.convert, claude_code.session),
    "codex": Importer(codex.matches, codex.convert, lambda record, origin: ""),
    "pi": Importer(pi.matches, pi.convert, lambda *_: ""),
    "crewai": Importer(_unless_a_chat(_has(*crewai.FIELDS)), crewai.convert, lambda *_: ""),
    "openhands": Importer(_unless_a_chat(openhands.matches), openhands.convert, openhands.session),
    "swe-agent": Importer(_unless_a_chat(swe_agent.matches), swe_agent.convert),
    "mini-swe-agent": Importer(swe_agent.is_mini, swe_agent.convert),
    "langsmith": Importer(_unless_a_chat(langsmith.matches), None, spans=langsmith.spans),
    "langfuse": Importer(_unless_a_chat(langfuse.matches), None, spans=langfuse.spans),
    "messages": Importer(lambda record: chats.messages_in(record) is not None, chats.convert),
    "otel": Importer(is_trace, None),
}
_ALIASES = dict.fromkeys(
    ("openai", "anthropic", "autogen", "langgraph", "pydantic-ai", "vercel", "sharegpt"), "messages"
) | dict.fromkeys(("openinference", "otlp", "jaeger", "tempo", "mlflow"), "otel")


def read_runs(*sources: Source, file_format: str | None = None) -> list[Run]:
    """The runs of files, folders or AFTraj's hub name. Labels that do not fit raise a LabelWarning."""
    return list(stream_runs(*sources, file_format=file_format))


def stream_runs(
    *sources: Source,
    file_format: str | None = None,
    on_bad: OnBad = refuse,
    amend: Callable[[Run], Run] = lambda run: run,
) -> Iterator[Run]:
    """One at a time. If `on_bad` returns, its record is skipped. `amend` comes before the label's check."""
    file_format = _ALIASES.get(file_format or "", file_format)
    chosen = IMPORTERS.get(file_format or "")
    if file_format and not chosen and is_reference(file_format):
        chosen = Importer(lambda record: True, own_converter(file_format))
    if file_format is not None and not chosen:
        raise InputError(
            f"no format {file_format!r}; choose from {', '.join(IMPORTERS)}, or give file.py:function"
        )
    ids, ignored = set[str](), set[str]()
    runs = ((where, _masked(run)) for where, run in _Reader(chosen, on_bad).runs(sources))
    names = [shown(Path(source)) for source in sources]
    for where, found in each_once(runs, names, on_bad) if len(names) > 1 else runs:
        run = None
        with skippable(where, on_bad):
            if found.id in ids:
                raise InputError(USED_TWICE.format(where, found.id))
            ids.add(found.id)
            run = amend(found)
        if run is None:
            continue
        run = _with_reference_label(run)
        if run.outcome and not (found.outcome or found.label):
            with suppress(ValueError):
                ignored |= ignored_tools(found)
        if problem := run.label_problem():
            warnings.warn(f"{where}: {run.id}: {problem}", LabelWarning, stacklevel=3)
        yield run
    if ignored:
        warnings.warn(
            f"against the expected calls, these tools count as reads: {', '.join(sorted(ignored))}; "
            'if one changes something, give it "writes": true in the tools',
            LabelWarning,
            stacklevel=3,
        )


def _masked(run: Run) -> Run:
    if (plain := masked(run)) is not run:
        warnings.warn(_MASKED, LabelWarning, stacklevel=1)
    return plain


def _with_reference_label(run: Run) -> Run:
    """A stored run's `meta` may hold anything under `expected_calls`, and the run must still open."""
    try:
        with located(run.id):
            return labelled_by_reference(run)
    except InputError:
        warnings.warn(_UNREADABLE_CALLS, LabelWarning, stacklevel=1)
        return run


def _origins(source: str) -> list[Origin]:
    path = Path(source)
    if path != STDIN and not path.exists() and aftraj.is_hub_name(source):
        path = aftraj.download(source)
    if path == STDIN or not path.is_dir():
        return [Origin(path)]
    visible = [
        file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parts)
    ]
    files = list(filter(workbench.is_results, visible))
    companions = _COMPANIONS | ({workbench.TOOLS_FILE} if files else set())
    files += [file for file in visible if _FILE_NAME.fullmatch(file.name) and file.name not in companions]
    files = [file for file in files if not claude_code.is_subagents(file)]
    ordered = sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(file)))
    return [Origin(file, folder=file.parent.relative_to(path)) for file in ordered if not file.is_dir()]


class _Reader:
    def __init__(self, importer: Importer | None, on_bad: OnBad) -> None:
        self._chosen, self._on_bad = importer, on_bad
        self._traces, self._records = Traces(), 0
        self._recorded: GrowingRuns | None = None
        self._sessions: dict[tuple[Callable[..., Any], str], tuple[str, Origin, list[Record]]] = {}

    def runs(self, sources: tuple[Source, ...]) -> Iterator[tuple[str, Run]]:
        for source in sources:
            before, notes = self._records, dict[str, Counter[str]]()
            origins = _origins(str(source))
            for origin, following in zip_longest(origins, origins[1:]):
                yield from self._file(origin)
                # OpenHands keeps a file for each event.
                folder = origin.path.parent
                has_more = following is not None and following.path.parent == folder
                if not (has_more and folder.name == openhands.EVENT_FOLDER):
                    yield from self._ended_sessions()
                notes[shown(origin.path)] = origin.notes
            _report_files(source, notes)
            # One of several files may well be empty, as when `data filter` found no recovered run.
            is_empty = Path(source).is_file() and not Path(source).stat().st_size
            if self._records == before and not (is_empty and len(sources) > 1):
                raise InputError(f"{source}: {_NO_RUNS}")
        if sources and not self._records:
            raise InputError(f"{sources[0]}: {_NO_RUNS}")
        if recorded := self._recorded:
            # Several proxies may each have recorded a part of one conversation.
            for where, run in recorded.runs(self._on_bad):
                recorded.notes.update(losses([run], None))
                yield where, run
            _report(recorded.notes)
        yield from self._traces.runs(self._on_bad)
        _report(self._traces.notes)

    def _file(self, origin: Origin) -> Iterator[tuple[str, Run]]:
        importer, requests = self._chosen, None
        for where, record in self._records_of(origin):
            runs: Run | list[Run] | None = None
            with skippable(where, self._on_bad):
                if not isinstance(record, dict):
                    raise InputError(f"{where}: expected a JSON object for each run; fix or remove it")
                # A record that fits no format is taken for a faulty one of the last record's.
                is_in_session = importer and importer.session and self._sessions
                importer = (
                    self._chosen
                    or (importer if is_in_session else _detect(record) or importer)
                    or _unknown(record, where)
                )
                if importer is IMPORTERS["forewarn"] and (may_grow(record) or is_addition(record)):
                    self._recorded = self._recorded or GrowingRuns()
                    self._recorded.add(where, record)
                elif not importer.convert:
                    self._traces.add(list(importer.spans(record)), shown(origin.path))
                elif importer.session and (key := importer.session(record, origin)) is not None:
                    begun = (where, replace(origin), list[Record]())
                    self._sessions.setdefault((importer.convert, key), begun)[2].append(record)
                elif importer is IMPORTERS["messages"] and chats.has_reply_apart(record):
                    (requests := requests or RequestLog(origin)).add(where, record)
                elif (runs := importer.convert(record, origin)) is None:
                    self._records -= 1
                self._records += 1
            origin.number += 1
            yield from _noted(where, runs, origin, None if importer is IMPORTERS["forewarn"] else record)
        yield from requests.runs(self._on_bad) if requests else ()

    def _ended_sessions(self) -> Iterator[tuple[str, Run]]:
        sessions, self._sessions = self._sessions, {}
        for (convert, _), (where, origin, records) in sessions.items():
            with skippable(where, self._on_bad):
                yield from _noted(where, convert({"records": records}, origin), origin, records)

    def _records_of(self, origin: Origin) -> Iterator[Located]:
        """A list of messages is one conversation, and so is a file with a message on each line."""

        def broken(error: InputError) -> None:
            # A broken line keeps its number, so that the ids of the others do not move.
            origin.number += 1
            self._on_bad(error)

        if self._chosen and self._chosen not in IMPORTERS.values():
            # A user's own function gets each record as it is.
            yield from stream_records(origin.path, broken)
            return
        if workbench.is_results(origin.path):
            yield from workbench.records(origin.path)
            return
        if inspect_ai.is_archive(origin.path):
            yield from inspect_ai.archived(origin.path)
            return
        loose: dict[str | None, list[Any]] = {}
        for place, value in read_values(origin.path, broken):
            records = [(place, value)] if chats.is_one_conversation(value) else flattened(place, value)
            for where, record in records:
                if chats.is_conversation(record):
                    yield where, {"messages": record}
                elif not self._sessions and is_message(record) and not _detect(record):
                    talk = first_of(record, *chats.CONVERSATION_IDS, "run_id")
                    loose.setdefault(None if talk is None else str(talk), []).append(record)
                else:
                    yield where, record
        for talk, messages in loose.items():
            run_id = talk or replace(origin, number=0).default_id
            yield shown(origin.path), {"id": run_id, "messages": messages}


def _report(notes: Counter[str], where: str = "") -> None:
    for cause, count in notes.items():
        warnings.warn(f"{where}{count} {cause}", LabelWarning, stacklevel=2)


def _report_files(source: Source, notes: dict[str, Counter[str]]) -> None:
    """A cause that many of a folder's files share is reported once."""
    files_with = Counter(cause for own in notes.values() for cause in own)
    for name, own in notes.items():
        _report(Counter({cause: own[cause] for cause in own if files_with[cause] <= 3}), f"{name}: ")
    shared = (cause for cause, files in files_with.items() if files > 3)
    _report(Counter({cause: sum(own[cause] for own in notes.values()) for cause in shared}), f"{source}: ")


def _noted(where: str, made: Run | list[Run] | None, origin: Origin, log: Any) -> Iterator[tuple[str, Run]]:
    if runs := [made] if isinstance(made, Run) else made:
        origin.notes.update(losses(runs, log))
        yield from ((where, run) for run in runs)


def _detect(record: Record) -> Importer | None:
    return next((importer for importer in IMPORTERS.values() if importer.matches(record)), None)


def _unknown(record: Record, where: str) -> Importer:
    raise InputError(
        f"{where}: no known format has the fields {', '.join(map(str, list(record)[:8]))}; "
        "a run needs id, task and steps, "
        f"or give `forewarn data import` a --format: file.py:function, or one of {', '.join(IMPORTERS)}"
    )
