"""Loading a language model and its settings from a hub name, a folder or a server."""

from dataclasses import dataclass

from forewarn.auditor.folder import FORMATS, SETTINGS_FILE, Settings, read_settings, untrained_settings
from forewarn.auditor.serving import connecting, find_served, served_model
from forewarn.base.errors import InputError
from forewarn.base.files.storage import located
from forewarn.base.progress import log
from forewarn.models import LanguageModel
from forewarn.models.client import Client
from forewarn.models.hosted import HostedModel
from forewarn.scorers.language.prompts import Limits

Opened = tuple[LanguageModel | HostedModel, Settings, str]

_HOSTED_LIMITS = Limits(context=32768, task=2048, step=2048, answer=4096)


@dataclass(frozen=True)
class Options:
    """The options of `Auditor.load`."""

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
    settings = _settings(name, options)
    from forewarn.models.local import LocalModel

    return LocalModel.load(name), settings, name


def _settings(name: str, options: Options, server_context: int | None = None) -> Settings:
    wanted = options.prompt_format or ("think" if options.template is not None else None)
    trained = read_settings(name, options.prompt_format)
    if trained and not trained.is_language_model:
        # Such a folder may name code, which neither the hub nor a server may have us run.
        raise InputError(
            f"{name} has a `{trained.scorer}` scorer, which loads only from a local folder; "
            "read its forewarn.json, and give a copy that you trust as --model"
        )
    from forewarn.models.loading import context_size, load_config

    settings = trained or untrained_settings(name, wanted or "stream", server_context)
    if not trained:
        log.warning(f"warning: {name} has no {SETTINGS_FILE}, so it audits as an untrained model")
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
    with connecting():
        listing = find_served(name, options.served_name, client)
        source, asks_think = listing.source, options.prompt_format == "think" or options.template is not None
        if not source or (asks_think and not (listing.reachable and read_settings(source))):
            return _open_hosted(listing.name, options, client, listing.context)
        if not listing.reachable:
            raise InputError(
                f"the server loaded {name} from {source}, which is not on this machine; give a copy of that "
                f"folder as --model, with --served-name {name} (its weights may be left out)"
            )
        settings = _settings(source, options, listing.context)
        return served_model(listing, source, settings, client), settings, source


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
