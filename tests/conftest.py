import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=HealthCheck,
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000)
settings.load_profile("quick")


@pytest.fixture(params=["numpy", "native"])
def engine(request):
    if request.param == "native":
        pytest.importorskip("llvmlite")
    return request.param


@pytest.fixture
def symlink():
    def make(link, target):
        try:
            link.symlink_to(target)
        except OSError:
            pytest.skip("this account may not make symbolic links")

    return make
