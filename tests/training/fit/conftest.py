import pytest
from catcaller.training.simulate import simulate


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """A small R9.4.1 dataset, rich in homopolymers."""
    folder = tmp_path_factory.mktemp("r9") / "data"
    simulate([], folder, dataset_samples=100_000, long_runs=True)
    return folder
