"""Settings for the whole suite: everything random is seeded, and property tests are quick."""

import pytest
from hypothesis import HealthCheck, settings

import tinylip as tl

pytest_plugins = ["tests.lipreading.trained"]

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, suppress_health_check=HealthCheck
)
settings.register_profile("deep", parent=settings.get_profile("quick"), max_examples=1500)
settings.load_profile("quick")  # --hypothesis-profile=deep overrides this


@pytest.fixture(autouse=True)
def seeded():
    tl.manual_seed(0)


@pytest.fixture(params=["reference", "cpu"])
def backend(request):
    with tl.use_backend(request.param):
        yield request.param
