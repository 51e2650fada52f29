import itertools
from pathlib import Path
from xml.etree import ElementTree

import pytest

import nnspec
from nnspec.training import trainer

SPECS = Path(__file__).parents[2] / "specs"
RECIPE = ["example:divisible_by_3_recipe", "--input", SPECS / "divisible_by_3.csv", "--target", "answer"]


def test_the_recipe_gives_the_shipped_file(cli, engine, monkeypatch):
    monkeypatch.setenv("NNSPEC_ENGINE", engine)
    assert "accuracy 100.0%" in cli("train", *RECIPE, "--save", "trained.yaml").stdout
    assert Path("trained.yaml").read_bytes() == (SPECS / "divisible_by_3_trained.yaml").read_bytes()


def test_the_shipped_network_is_right_on_every_five_bit_number():
    answers = nnspec.load("example:divisible_by_3_trained")(list(itertools.product((0, 1), repeat=5)))
    assert (answers[:, 0] > 0.5).tolist() == [number % 3 == 0 for number in range(32)]


def test_validation_rows_and_the_curve(cli):
    more = ["--validation-input", SPECS / "divisible_by_3.csv", "--epochs", 5, "--curve", "loss.svg"]
    assert "; validation 0." in cli("train", *RECIPE, "--save", "trained.npz", *more).stdout
    assert "validation" in "".join(ElementTree.parse("loss.svg").getroot().itertext())


def test_an_interruption_harms_no_file(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "shuffled", interrupt)
    Path("old.yaml").write_bytes(b"old")
    cli("train", *RECIPE, "--save", "old.yaml", "--force", "--curve", "loss.svg", status=130)
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("old.yaml", b"old")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--save", "own.yaml"], "--force"),
        (["--save", "missing/new.yaml"], "folder does not exist"),
        (["--save", "new.txt"], "can be saved as"),
        (["--save", "new.yaml", "--curve", "loss.jpg"], ".svg or .png"),
        (["--save", "new.yaml", "--validation", 0.2, "--validation-input", "0,1"], "either"),
    ],
)
def test_refusals_come_before_the_work(cli, options, message):
    nnspec.load("example:mazur").save("own.yaml")
    assert message in cli("train", "own.yaml", "--epochs", 10**9, *options, status=2).stderr
