"""From a name, a folder or a server's address to a model and its settings."""

from dataclasses import dataclass
from pathlib import Path

from forewarn.auditor.folder import FORMATS, Settings, read_settings, untrained_settings
from forewarn.auditor.prompts import Limits
from forewarn.errors import InputError
from forewarn.models import LanguageModel, ModelFailure
from forewarn.models.background import wait_for
from forewarn.models.client import MODEL_KEY_VARIABLE, Client, Json, Refused
from forewarn.models.hosted import HostedModel
from forewarn.models.hub import is_hub_name
from forewarn.models.served import ServedModel
from forewarn.progress import log
from forewarn.runs import Run, Step
from forewarn.runs.files import located

Opened = tuple[LanguageModel, Settings, str]

_HOSTED_LIMITS = Limits(context=32768, task=2048, step=2048, answer=4096)
_PROBE = Run(id="probe", task="Add 2 and 3.", steps=[Step(agent="solver", content="2 + 3 is 6.")])
# The same request can differ this much with what the server has cached. A trained adapter moves it far more.
_NO_EFFECT = 1e-3


@dataclass(frozen=True)
class Options:
    prompt_format: str | None
    limits: dict[str, int | None]
    template: str | None
    base_url: str | None
    served_name: str | None
    api_key: str | None
    timeout: float


def open_model(name: str, options: Options) -> Opened:
    if options.prompt_format not in (None, *FORMATS):
        raise InputError(f"no prompt format {options.prompt_format!r}; choose from {', '.join(FORMATS)}")
    if options.base_url is not None:
        return _open_served(name, options, Client(options.base_url, options.api_key, timeout=options.timeout))
    if options.served_name:
        raise InputError("a served name needs the server's address; add --base-url")
    from forewarn.models.local import LocalModel

    settings = _settings(name, options)
    return LocalModel.load(name), settings, name


def _settings(name: str, options: Options, server_context: int | None = None) -> Settings:
    from forewarn.models.loading import context_size, load_config

    wanted = options.prompt_format or ("think" if options.template is not None else None)
    trained = read_settings(name, options.prompt_format)
    settings = trained or untrained_settings(name, wanted or "stream", server_context)
    settings = _adjusted(settings, options)
    if settings.limits.context > (size := context_size(load_config(name))):
        raise InputError(f"{name} reads at most {size} tokens; lower --max-context-tokens")
    return settings


def _adjusted(settings: Settings, options: Options) -> Settings:
    if options.template is not None and not settings.prompted:
        raise InputError("a prompt template is for a general chat model in the `think` format; leave it out")
    changes = {key: value for key, value in options.limits.items() if value is not None}
    with located("the limits on tokens"):
        limits = Limits.model_validate(settings.limits.model_dump() | changes)
    return settings.model_copy(update={"limits": limits, "template": options.template})


def _open_served(name: str, options: Options, client: Client) -> Opened:
    try:
        listed = _listed(client)
        entry = _entry(name, options.served_name, listed, client)
        # vLLM says which folder or hub name it loaded. Hosted services do not.
        source = name if Path(name).is_dir() or name != entry["id"] else entry.get("root")
        reachable = bool(source) and (Path(str(source)).is_dir() or is_hub_name(str(source)))
        asks_think = options.prompt_format == "think" or options.template is not None
        parent = next((other for other in listed if other["id"] == entry.get("parent")), {})
        context = entry.get("max_model_len") or parent.get("max_model_len")
        if not source or (asks_think and not (reachable and read_settings(source))):
            return _open_hosted(entry["id"], options, client, context)
        if not reachable:
            raise InputError(
                f"the server loaded {name} from {source}, which is not on this machine; give a copy of that "
                f"folder as --model, with --served-name {name} (its weights may be left out)"
            )
        return _open_tokenised(source, entry, options, client, context)
    except ModelFailure as failure:
        denied = isinstance(failure, Refused) and failure.status in (401, 403)
        remedy = f"put its API key in {MODEL_KEY_VARIABLE}" if denied else "check --base-url and the server"
        raise InputError(f"{failure}; {remedy}") from None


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


def _open_hosted(name: str, options: Options, client: Client, context: int | None) -> Opened:
    if options.prompt_format == "stream":
        raise InputError(
            f"`stream` needs the tokenizer of {name}; give its folder as --model, or use `think`"
        )
    limits = _HOSTED_LIMITS
    if context:
        # Tokens are only estimated here, so leave a margin.
        room = min(limits.context, context * 3 // 4)
        limits = limits.model_copy(update={"context": room, "answer": min(limits.answer, room // 4)})
    log.info(f"{name} audits as a general chat model, in the `think` format")
    settings = Settings(prompt_format="think", limits=limits, base_model=name, prompted=True)
    return HostedModel(client, name), _adjusted(settings, options), name


def _open_tokenised(
    source: str, entry: Json, options: Options, client: Client, context: int | None
) -> Opened:
    from forewarn.models.loading import load_tokenizer

    settings, name = _settings(source, options, context), entry["id"]
    if context and context < settings.limits.context:
        raise InputError(
            f"the auditor reads {settings.limits.context} tokens, but the server allows {context}; "
            f"start it with --max-model-len {settings.limits.context}"
        )
    if settings.stages and _same_model(entry.get("root"), settings.base_model):
        raise InputError(f"{name} is the auditor's untrained base model; serve {source} and give that name")
    model = ServedModel(client, name, load_tokenizer(source))
    if settings.prompt_format == "stream" or entry.get("parent"):
        form = settings.build_format(model.tokenizer)
        probe = form.prompt_ids(form.prompt_for(_PROBE, 1))
        own = model.top_logprobs(probe)
        parent = entry.get("parent")
        if parent and _alike(own, ServedModel(client, parent, model.tokenizer).top_logprobs(probe)):
            raise InputError(
                f"the adapter {name} has no effect: it scores a test prompt just as {parent} does; "
                "serve a merged model from `forewarn export`"
            )
    return model, settings, source


def _alike(first: dict[str, float], second: dict[str, float]) -> bool:
    """Rank by rank, because tokens that tie may swap places."""
    ranks = zip(sorted(first.values(), reverse=True), sorted(second.values(), reverse=True), strict=False)
    return all(abs(one - other) < _NO_EFFECT for one, other in ranks)
