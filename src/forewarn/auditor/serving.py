"""Finding a trained model on a server, and checking that the server runs it as it was trained."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forewarn.auditor.folder import ModelSettings
from forewarn.base.background import wait_for
from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.models import ModelFailure
from forewarn.models.client import MODEL_KEY_VARIABLE, Client, Json, Refused
from forewarn.models.hub import is_hub_name
from forewarn.models.served import TOP_LOGPROBS, ServedModel
from forewarn.runs import Run, Step

_WRONG_STEP = Step(agent="solver", content="2 + 3 is 6.")
_PROBE = Run(id="probe", task="Add 2 and 3.", steps=[_WRONG_STEP])
_LONGER_PROBE = Run(
    id=_PROBE.id,
    task=_PROBE.task,
    steps=[Step(agent="planner", content="Add them."), _WRONG_STEP, Step(agent="critic", content="No, 5.")],
)
_TOKEN_ID = re.compile(r"token_id:([0-9]+)")
_ROUNDING, _OTHER_WEIGHTS = 0.15, 0.75
# The same request can differ this much with what the server has cached. A trained adapter moves it far more.
_NO_EFFECT = 1e-3


@dataclass(frozen=True)
class Listing:
    """What a server says of one model."""

    name: str
    root: str | None
    parent: str | None
    context: int | None
    source: str | None
    """The folder or hub name with its tokenizer and settings, if that is known."""

    @property
    def reachable(self) -> bool:
        return self.source is not None and (Path(self.source).is_dir() or is_hub_name(self.source))


@contextmanager
def connecting() -> Iterator[None]:
    try:
        yield
    except ModelFailure as failure:
        denied = isinstance(failure, Refused) and failure.status in (401, 403)
        remedy = f"put its API key in {MODEL_KEY_VARIABLE}" if denied else "check --base-url and the server"
        raise InputError(f"{failure}; {remedy}") from None


def find_served(name: str, served_name: str | None, client: Client) -> Listing:
    listed = wait_for(client.models_if_listed())
    entry = _entry(name, served_name, listed, client)
    is_path = name.startswith(("/", ".", "~")) or ("/" in name and Path(name.split("/")[0]).is_dir())
    is_known = name == served_name or any(name in (other["id"], other.get("root")) for other in listed)
    if is_path and not (is_known or Path(name).is_dir()):
        raise InputError(f"the model folder {name} does not exist, and the server lists no such model")
    parent = next((other for other in listed if other["id"] == entry.get("parent")), {})
    context = entry.get("max_model_len") or parent.get("max_model_len")
    # vLLM says which folder or hub name it loaded. Hosted services do not.
    source = name if Path(name).is_dir() or name != entry["id"] else entry.get("root")
    return Listing(entry["id"], entry.get("root"), entry.get("parent"), context, source or None)


def served_model(listing: Listing, source: str, settings: ModelSettings, client: Client) -> ServedModel:
    from forewarn.models.loading import load_tokenizer

    name, needed = listing.name, settings.limits.context
    if listing.context and listing.context < needed:
        raise InputError(
            f"{name} reads {needed} tokens, but the server allows {listing.context}; "
            f"start it with --max-model-len {needed}"
        )
    if settings.stages and _same_model(listing.root, settings.base_model):
        raise InputError(f"{name} is the untrained base model; serve {source} and give that name")
    model = ServedModel(client, name, load_tokenizer(source))
    if settings.prompt_format != "think" or listing.parent:
        form = settings.build_format(model.tokenizer)
        probe = form.prompt_ids(form.prompt_for(_PROBE, 1))
        own, parent = model.top_logprobs(probe), listing.parent
        if parent and _alike(own, ServedModel(client, parent, model.tokenizer).top_logprobs(probe)):
            raise InputError(
                f"the adapter {name} has no effect: it scores a test prompt just as {parent} does; "
                "serve a merged model from `forewarn export`"
            )
    if settings.stages and listing.root:
        _check_weights(model, source, settings)
    return model


def probe_prompts(settings: ModelSettings, tokenizer: Any) -> list[list[int]]:
    """Test prompts that end where training changes most: at the answer, and in right and wrong steps."""
    form = settings.build_format(tokenizer)
    prompts = [form.prompt_ids(prompt) for prompt in form.walk(_LONGER_PROBE)]
    return [*prompts, *(prompt[:-3] for prompt in prompts[1:])]


def _check_weights(model: ServedModel, source: str, settings: ModelSettings) -> None:
    from forewarn.models.fingerprint import fingerprint_of

    def top(prompt: list[int]) -> dict[int, float]:
        scores = model.top_logprobs(prompt).items()
        return {int(found[1]): score for token, score in scores if (found := _TOKEN_ID.fullmatch(token))}

    prompts = probe_prompts(settings, model.tokenizer)
    unchecked = f"warning: {model.name} is not compared with {source}"
    try:
        shows_ids = len(top(prompts[0])) >= TOP_LOGPROBS // 2
    except ModelFailure:
        shows_ids = False
    if not shows_ids:
        log.warning(f"{unchecked}, since the server does not give its likeliest tokens by id")
        return
    if not (fingerprint := fingerprint_of(source, prompts)):
        log.warning(f"{unchecked}, since that has no current fingerprint; `forewarn export` writes one")
        return
    gap, absent = fingerprint.distance(top)
    if gap > _OTHER_WEIGHTS or absent > 0.5:
        raise InputError(
            f"the server's {model.name} does not have the weights of {source} (its log-probabilities are "
            f"{gap:.2f} off); restart the engine on that folder, or give the folder that it serves"
        )
    if gap > _ROUNDING:
        log.warning(
            f"warning: the server's log-probabilities are {gap:.2f} off those of {source}. It runs a close "
            "checkpoint, or lower precision; restart it on that folder, or calibrate with --base-url"
        )


def _entry(name: str, served_name: str | None, listed: list[Json], client: Client) -> Json:
    wanted = served_name or name
    named = [entry for entry in listed if entry["id"] == wanted]
    loaded = [entry for entry in listed if _same_model(entry.get("root"), name) and not served_name]
    if found := named or loaded:
        return found[0]
    # A hosted service may answer to names that it does not list.
    if not any("root" in entry for entry in listed) and (served_name or not Path(name).is_dir()):
        return {"id": wanted}
    names = ", ".join(str(entry["id"]) for entry in listed[:10]) or "no model that it lists"
    raise InputError(f"{client.base_url} serves {names}, not {wanted}; give the right one as --served-name")


def _same_model(first: str | None, second: str | None) -> bool:
    return bool(first and second) and Path(str(first)).resolve() == Path(str(second)).resolve()


def _alike(first: dict[str, float], second: dict[str, float]) -> bool:
    """Compares log-probabilities by rank, because tokens that tie may swap places."""
    ranks = zip(sorted(first.values(), reverse=True), sorted(second.values(), reverse=True), strict=False)
    return all(abs(one - other) < _NO_EFFECT for one, other in ranks)
