import pytest
from helpers import KeywordAuditor

from forewarn.adapters import Monitor


@pytest.fixture
def stopping():
    return Monitor(KeywordAuditor(), on_alarm="stop")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: str) -> str:
        """Pay an amount."""
        paid.append(amount)
        return "BAD receipt" if amount == "13" else f"paid {amount}"

    return pay
