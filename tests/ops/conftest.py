import pytest
import torch


@pytest.fixture(scope="module", autouse=True)
def several_threads():
    """So that the kernels share out their tasks."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
