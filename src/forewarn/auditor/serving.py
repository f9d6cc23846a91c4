"""Finding a trained model on a server, and checking that the server runs it as it was trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from forewarn.auditor.folder import ModelSettings
from forewarn.errors import InputError
from forewarn.models import ModelFailure
from forewarn.models.background import wait_for
from forewarn.models.client import MODEL_KEY_VARIABLE, Client, Json, Refused
from forewarn.models.hub import is_hub_name
from forewarn.models.served import ServedModel
from forewarn.runs import Run, Step

_PROBE = Run(id="probe", task="Add 2 and 3.", steps=[Step(agent="solver", content="2 + 3 is 6.")])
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
    listed = _listed(client)
    entry = _entry(name, served_name, listed, client)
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
    return model


def _listed(client: Client) -> list[Json]:
    try:
        return wait_for(client.models())
    except Refused as refusal:
        if refusal.status not in (404, 405):
            raise
        return []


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
    """Rank by rank, because tokens that tie may swap places."""
    ranks = zip(sorted(first.values(), reverse=True), sorted(second.values(), reverse=True), strict=False)
    return all(abs(one - other) < _NO_EFFECT for one, other in ranks)
