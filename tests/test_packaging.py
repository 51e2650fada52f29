"""What a wheel asks for, and where it may be installed."""

import zipfile
from pathlib import Path

import pytest
from hatchling.build import build_wheel
from packaging import tags


@pytest.mark.parametrize(
    ("platform", "tag", "has_llvmlite"),
    [("manylinux_2_28_x86_64", "any", True), ("musllinux_1_2_x86_64", "musllinux_1_2_x86_64", False)],
)
def test_only_a_wheel_for_musl_does_without_llvmlite(platform, tag, has_llvmlite, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    monkeypatch.setattr(tags, "platform_tags", lambda: ["linux_x86_64", platform])
    name = build_wheel(str(tmp_path))
    with zipfile.ZipFile(tmp_path / name) as wheel:
        (metadata,) = (wheel.read(member) for member in wheel.namelist() if member.endswith("/METADATA"))
    assert name.endswith(f"-py3-none-{tag}.whl")
    assert b"Requires-Dist: numpy" in metadata
    assert (b"Requires-Dist: llvmlite" in metadata) == has_llvmlite
