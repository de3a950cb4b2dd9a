import gc
import warnings

import pytest


@pytest.fixture(autouse=True)
def _any_number_of_cores():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")
        yield


@pytest.fixture
def no_collections():
    """A garbage collection on either side of a fork makes pages private, and would be taken for growth."""
    gc.disable()
    yield
    gc.enable()
