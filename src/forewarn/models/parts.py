"""The parts that only some models have."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from forewarn.models.client import Client
    from forewarn.models.prefix_cache import PrefixCache


def client_of(model: object) -> "Client | None":
    """Only a model behind a server has one."""
    return getattr(model, "client", None)


def prefix_cache_of(model: object) -> "PrefixCache | None":
    """Only a model in this process has one."""
    return getattr(model, "prefix_cache", None)
