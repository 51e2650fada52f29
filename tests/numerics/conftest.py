import re
from pathlib import Path

import pytest


@pytest.fixture
def page():
    """The names that the plain Python of docs/functions.md defines."""
    text = (Path(__file__).parents[2] / "docs" / "functions.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names
