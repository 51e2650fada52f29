"""A few rounds of the differential fuzzer, which keep it in working order."""

import pytest
from fuzz.differential import CHECKS, one_round
from fuzz.families import FAMILIES

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.filterwarnings("ignore::nnspec.NnspecWarning")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(family):
    assert one_round(0, family, ["native"]) == ["native"]


@pytest.mark.parametrize("check", CHECKS)
def test_each_check(check):
    family = "recurrent" if check == "stream" else "small"
    assert any(one_round(seed, family, [check]) for seed in range(20))
