from contextlib import suppress

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from nnspec.cli import main

pytest_plugins = ["expected_skips"]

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
        with suppress(OSError):
            link.symlink_to(target)
        if not link.is_symlink():  # Wine makes none, and reports no error.
            pytest.skip("this account may not make symbolic links")

    return make


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, input=None):
        result = CliRunner().invoke(main, [str(word) for word in arguments], input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
