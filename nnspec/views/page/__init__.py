"""One HTML file that runs a network, and needs no other. `scripts/` has the JavaScript, a module for each job."""

import re
import warnings
from collections.abc import Sequence
from html import escape
from string import Template

import numpy as np

from nnspec.errors import InputError, NnspecWarning
from nnspec.ir.names import LOSS
from nnspec.ir.steps import cost, operations
from nnspec.network import BaseNetwork
from nnspec.views.draw import colours as colours
from nnspec.views.draw import svg
from nnspec.views.draw.marks import Mark, unmarked
from nnspec.views.draw.scene import Scene, title_of
from nnspec.views.explain.example import Candidates, Example
from nnspec.views.explain.notation import printable
from nnspec.views.explain.working import DEEPEST as DEEPEST
from nnspec.views.page.bundle import bundle, resource
from nnspec.views.page.download import spec_template
from nnspec.views.page.entries import described
from nnspec.views.page.machine import Machine
from nnspec.views.page.rows import held
from nnspec.views.page.rules import rules

_MOST_MEGABYTES, _MOST_WORK = 32, 2e9
_WITHOUT_SCRIPTS = (
    "This page runs its network in JavaScript. Where that is blocked, it shows only the picture."
)


def page(
    network: BaseNetwork,
    rows: Candidates | None,
    row: int,
    labels: Sequence[object] | None,
    digits: int,
    circle_digits: int | None,
) -> str:
    """Without `circle_digits`, the picture's figures are as short as a circle has room for."""
    reason = _too_large(network)
    own = rows or (None if reason else _first_row(network))
    example = Example(own, row, digits) if own else None
    if reason or not (own and example):
        reason = reason or "it has no finite values at an input of zeros or of ones; give a row (--input)"
        warnings.warn(f"the page cannot run this network, since {reason}", NnspecWarning, stacklevel=5)
        picture = _picture(Scene(network, own, circle_digits), example, unmarked)
        return _document(network, picture, f"This page cannot run its network, since {reason}.", "")

    machine = Machine(network)

    def mark(markup: str, kind: str, /, **facts: object) -> str:
        return svg.element("g", markup, data_mark=machine.json([kind, facts]))

    picture = _picture(Scene(network, own, circle_digits, mark=mark), example, mark)
    data = described(example, machine) | {
        "rows": held(own, row, labels) | {"areGiven": rows is not None},
        "loss": network.names.views[LOSS].buffer if network.names.scoring else None,
        "spec": spec_template(network),
        "fileName": (re.sub(r"[^\w-]+", "_", network.spec.name or "")[:60] or "network") + ".yaml",
        "digits": digits,
        "circleDigits": circle_digits,
        "rules": rules(),
    }
    scripts = f'<script type="application/json" id="data">{machine.json(data)}</script>\n'
    code = bundle("scripts/main.js", {"machine.js": machine.module()})
    scripts += f'<script type="module">\n{code}</script>'
    return _document(network, picture, _WITHOUT_SCRIPTS, scripts)


def _picture(scene: Scene, example: Example | None, mark: Mark) -> tuple[str, str]:
    rings = scene.rings(example) if example else []
    return scene.apart([*scene.values(example), mark("".join(rings), "still")])


def _too_large(network: BaseNetwork) -> str:
    """Why a browser should not be asked to run it, if there is a reason."""
    steps = list(operations(network.graph.steps))
    sizes = {
        "its parameters take": sum(array.nbytes for array in network.weights.values()),
        "one row's values take": sum(b.size * b.dtype.itemsize for b in {step.out.buffer for step in steps}),
    }
    fix = "quantize it, or cut out a part"
    for what, size in sizes.items():
        if size > _MOST_MEGABYTES * 1e6:
            return f"{what} {size / 1e6:,.1f} MB, and a page holds {_MOST_MEGABYTES} MB; {fix}"
    if (work := sum(map(cost, steps))) > _MOST_WORK:
        return f"a row takes {work:,} operations, and a page does up to {_MOST_WORK:,.0f}; cut out a part"
    return ""


def _first_row(network: BaseNetwork) -> Candidates | None:
    """Something for a reader to start from, where no row is given."""
    table = network.names
    for value in (0, 1):
        x = {}
        for each in table.inputs:
            scaling, is_token = table.scalings.get(each.name), each.name in network.graph.tokens
            start = scaling.zero_point if scaling else 0 if is_token else value
            x[each.name] = np.full((1, *each.shape), start, table[each.name].dtype)
        try:
            Example(rows := Candidates(network, x, None, are_recorded=False, skipped=0), 1, 1)
        except InputError:
            continue
        return rows
    return None


def _document(network: BaseNetwork, picture: tuple[str, str], notice: str, scripts: str) -> str:
    return Template(resource("page.html")).substitute(
        title=escape(title_of(network)),
        description=escape(printable(network.spec.description or "", 400)),
        style=resource("page.css"),
        state="loading" if scripts else "still",
        notice=escape(notice),
        picture=picture[0],
        legend=picture[1],
        scripts=scripts,
    )
