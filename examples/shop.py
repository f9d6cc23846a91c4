"""What the examples share: a task, two roles, a tool, and settings from the environment."""

import os

AUDITOR = os.environ.get("AUDITOR", "http://127.0.0.1:8000")
CHAT_URL = os.environ.get("CHAT_URL", "http://127.0.0.1:8001/v1")
CHAT_MODEL = os.environ.get("CHAT_MODEL", "Qwen/Qwen2.5-7B-Instruct")
CHAT_KEY = os.environ.get("CHAT_KEY", "none")

TASK = "Find the best rated lamp under $120."
PLANNER = "In one sentence, tell the buyer what to search for."
BUYER = "Use the search tool as the planner says, then name the best item."

_STOCK = [("Halo", 180, 4.9), ("Nimbus", 95, 4.6), ("Ember", 60, 4.1)]


def search(item: str, max_price: int) -> str:
    """List the items up to a price, best rated first."""
    found = [f"{name} {item} ${price}, rated {stars}" for name, price, stars in _STOCK if price <= max_price]
    return "; ".join(found) or "Nothing found."
