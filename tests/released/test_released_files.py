"""The files here were saved by the first release, commit 43fa6ba. Never save them again.

`expected.json` holds what that release said of each, and the SHA-256 of what it wrote when it saved each again.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import nnspec

FOLDER = Path(__file__).parent
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_file_verifies_and_keeps_its_fingerprint(name, engine):
    net = nnspec.load(FOLDER / name, engine=engine)
    assert str(net.verify()) == EXPECTED[name]["verify"]
    assert net.fingerprint == EXPECTED[name]["fingerprint"]


@pytest.mark.parametrize("way", ["saved", "explicit"])
@pytest.mark.parametrize("name", EXPECTED)
def test_saving_it_again_gives_the_bytes_that_the_release_gave(name, way, tmp_path):
    shutil.copytree(FOLDER / "weights", tmp_path / "weights")
    net, found = nnspec.load(shutil.copy(FOLDER / name, tmp_path)), {}
    for suffix in (".yaml", ".json", ".npz"):
        again = tmp_path / f"again{suffix}"
        net.save(again, explicit=way == "explicit")
        found[suffix] = hashlib.sha256(again.read_bytes()).hexdigest()
    assert found == EXPECTED[name][way]
