import pytest
from table_files import as_if_large


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["csv module", "polars"])
def either_parser(request):
    with as_if_large(polars=request.param == "polars"):
        yield
