"""The record of one request, and the file that keeps them."""

import hashlib
import json
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from forewarn.base.errors import InputError
from forewarn.base.files.journals import append_line, mend
from forewarn.base.files.records import first_keys
from forewarn.base.files.storage import drafted, read_models
from forewarn.router.config import Tier
from forewarn.router.debates import Cost, Round
from forewarn.router.deliberation import Outcome
from forewarn.router.reading import anchor_paths
from forewarn.router.scenes import Picture, Question, Risk, Scene
from forewarn.runs.schema import Record, Versioned

TRACE_KEYS = {"t_s", "e_k", "r_hat_k"}
ANSWER_FLAGS = ("fell_back_up", "fell_back_down", "answer_cut")
_REQUEST_FLAGS = (*ANSWER_FLAGS, "stock_question", "below_measurements")


class Try(Record):
    expert: Tier
    error: str | None = None


class Trace(Versioned):
    """The record of one routed question."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16])
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    status: Literal["answered", "failed"] = "failed"
    error: str | None = None
    question: Question | None = None
    answer: str | None = None
    t_s: int | None = Field(
        None, description="The round at which the evidence sufficed, from 1. 0 if no debate was needed."
    )
    e_k: Tier | None = Field(None, description="The expert that answered.")
    r_hat_k: Risk | None = Field(None, description="The risk. An unresolved debate counts as High.")
    boxes: list[int] = Field(default_factory=list)
    flags: list[str] = Field(default_factory=list)
    review: bool = Field(True, description="A person should look at it.")
    tries: list[Try] = Field(default_factory=list)
    rounds: list[Round] = Field(default_factory=list)
    debate_reused: bool = False
    costs: dict[str, Cost] = Field(default_factory=dict)
    seconds: float = 0
    scene: Scene
    scene_key: str | None = None

    def outcome(self) -> Outcome:
        """Its debate, to reuse for another question about the same scene."""
        flags = [flag for flag in self.flags if flag not in _REQUEST_FLAGS]
        fields = {"rounds": self.rounds, "sufficed_at": self.t_s, "boxes": self.boxes, "flags": flags}
        return Outcome.model_validate(
            fields | {"scene_key": self.scene_key or "", "risk": self.r_hat_k or "High"}
        )


class TraceError(InputError):
    """The request ran, but its record could not be kept. `trace` holds it."""

    def __init__(self, message: str, trace: Trace | None = None) -> None:
        super().__init__(message)
        self.trace = trace


class TraceFile:
    """A JSON Lines file of traces. Each image is kept once in a folder beside it, as the models saw it."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        if path.is_file() and _holds_other_records(path):
            raise InputError(f"{path} exists and does not hold routing traces; choose another file")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
        except OSError as error:
            raise self._failure(error) from None

    def add(self, trace: Trace, files: dict[str, bytes]) -> None:
        try:
            trace.scene.images = [
                self._kept(picture, files.get(picture.name)) for picture in trace.scene.images
            ]
            append_line(self.path, json.dumps(trace.model_dump(), ensure_ascii=False) + "\n")
        except OSError as error:
            raise self._failure(error, trace) from None
        finally:
            anchor_paths(trace.scene, self.path.parent)

    def _kept(self, picture: Picture, data: bytes | None) -> Picture:
        if data is None:
            return picture.model_copy(update={"data": picture.data and picture.data[:64]})
        name = Path(f"{self.path.stem}.images", hashlib.sha256(data).hexdigest()[:24])
        if not (path := self.path.parent / name).is_file():
            with drafted(path, private=True) as draft:
                draft.write_bytes(data)
        return Picture(name=picture.name, path=name.as_posix())

    def _failure(self, error: OSError, trace: Trace | None = None) -> TraceError:
        cause = error.strerror or "it is locked"
        return TraceError(
            f"cannot write traces to {self.path} ({cause}); check the path and the free space", trace
        )


def _holds_other_records(path: Path) -> bool:
    with path.open("rb") as file:
        first = file.readline()
    # A kill may have cut the very first trace.
    if first.startswith(b'{"format"') and not first.endswith(b"\n"):
        mend(path)
    return path.stat().st_size > 0 and not first_keys(path) >= TRACE_KEYS


def read_traces(path: Path) -> list[Trace]:
    traces = read_models(path, Trace)
    for trace in traces:
        anchor_paths(trace.scene, path.parent)
    return traces
