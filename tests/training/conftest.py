import pytest
from catcaller.training.simulation import learned


@pytest.fixture(autouse=True)
def small_simulated_stock(monkeypatch):
    """The usual stock is sized for long runs, and takes seconds to draw."""
    monkeypatch.setitem(learned.STREAMS, "cpu", 128)
