"""How a picture tells a page which of its parts follow the values. `page/scripts/picture/marks.js` redraws them."""

from typing import Protocol


class Mark(Protocol):
    def __call__(self, markup: str, kind: str, /, **facts: object) -> str:
        """What to draw in place of a part. The facts say which cells it shows, and where."""


def unmarked(markup: str, kind: str, /, **facts: object) -> str:
    return markup
