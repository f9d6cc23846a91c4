import pytest
from helpers import KeywordAuditor

from forewarn.adapters import Monitor
from forewarn.rectifier import Gate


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


@pytest.fixture
def gated():
    return Monitor(gate=Gate("auditor", auditor=KeywordAuditor(), retries=1))
