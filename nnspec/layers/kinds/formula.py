import math
import re
from collections.abc import Callable, Container, Mapping, Reversible
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np

from nnspec import limits
from nnspec.arrays import rounded, shapes_text
from nnspec.errors import SpecError, spec_error, suggestion
from nnspec.ir.memory import View, broadcast_shape, stretch_together
from nnspec.ir.names import Spelling
from nnspec.layers.fields import text
from nnspec.layers.formulas.functions import CHAINED, FUNCTIONS, OPERATORS, lower_call
from nnspec.layers.formulas.parser import parse, pointing
from nnspec.layers.formulas.tree import Call, Name, Number, Term
from nnspec.layers.integers.steps import IntegerSteps, Quantized
from nnspec.layers.layer import Context, Layer
from nnspec.layers.model import Parsed, written
from nnspec.layers.shaped import NamedParameters, Shaped, shape_of
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Shape

_PREVIOUS, _PI = "x", "pi"


def _formula(value: Any) -> str:
    parse(found := text(value))
    return found


@lru_cache(256)  # An alias in YAML repeats a long text at no cost.
def _calls(formula: str) -> int:
    calls = (part for part in parse(formula).walk() if isinstance(part, Call))
    return sum(len(call.arguments) - 1 if call.function in CHAINED else 1 for call in calls)


class Formula(Layer):
    """Arithmetic cell by cell, on layers, inputs and parameters of its own."""

    since: ClassVar = 2
    integer_form: ClassVar = "joins"

    type: Literal["formula"] = "formula"
    formula: Annotated[str, Parsed(_formula, lambda: str | int)]
    parameters: NamedParameters | None = None

    @property
    def tree(self) -> Term:
        return parse(self.formula)

    @property
    def _own(self) -> Mapping[str, Any]:
        return self.parameters or {}

    @property
    def _listed(self) -> tuple[str, ...]:
        return (self.from_,) if isinstance(self.from_, str) else tuple(dict.fromkeys(self.from_ or ()))

    # What its names stand for

    def sources(self, previous: str | None, known: Container[str]) -> tuple[str, ...]:
        """One for each name in turn that is neither a parameter nor the number pi."""
        names, listed, found = self.tree.names, self._listed, []
        for name in (name for name in names if name not in self._own):
            if name in listed if listed else Spelling.of(name).owner in known:
                found.append(name)
            elif name == _PREVIOUS and not listed[1:] and (only := listed[0] if listed else previous):
                found.append(only)
            elif name != _PI or name in known:
                raise self._unknown(name, known)
        if unused := [name for name in self._own if name not in names]:
            raise spec_error("the formula never uses it; use it or remove it", "parameters", unused[0])
        if unused := [name for name in listed if name not in found]:
            raise spec_error(f"the formula never reads {unused[0]!r}; use it or remove it", "from")
        return tuple(found)

    def read_names(self, count: int) -> list[str]:
        """The names that `count` sources are for. `pi` is among them only if that many need it."""
        names = [name for name in self.tree.names if name not in self._own]
        return names if len(names) == count else [name for name in names if name != _PI]

    def _unknown(self, name: str, known: Container[str]) -> SpecError:
        part = next(part for part in self.tree.walk() if part == Name(name))
        words = (found[0] for found in re.finditer(r"[\w-]+", self.formula) if found.end() > part.place)
        if "-" in (word := next(words, "")) and word in known:
            cause = f"a name with a hyphen goes between backticks: `{word}`"
        elif name in known:
            cause = f"{name!r} is not in `from`; add it, or leave `from` out"
        elif name == _PREVIOUS:
            cause = "x could be one of several; write its name"
        elif name in FUNCTIONS:
            cause = f"{name} is a function; write {name}(x)"
        else:
            nearby = islice(reversed(known), 30) if isinstance(known, Reversible) else ()
            fix = suggestion(name, [*self._own, *(self._listed or nearby)])
            cause = f"no parameter, input or earlier layer is called {name!r}; {fix}"
        return self._mistake(part, cause)

    def _mistake(self, part: Term, cause: str) -> SpecError:
        return spec_error(pointing(self.formula, part.place, cause), "formula")

    def reading(self, sources: tuple[str, ...]) -> Self:
        if self.from_ is not None or not sources:
            return self
        if not sources[1:]:
            return super().reading(sources)
        meant = dict(zip(self.read_names(len(sources)), sources, strict=True))
        return self._with_names(meant)

    def renamed(self, rename: Callable[[str], str]) -> Self:
        names = self._listed or self.tree.names
        return super().renamed(rename)._with_names({n: rename(n) for n in names if n not in self._own})

    def _with_names(self, names: Mapping[str, str]) -> Self:
        if not (changed := {old: new for old, new in names.items() if new != old and old in self.tree.names}):
            return self
        if taken := [name for name in changed.values() if name in self._own]:
            raise spec_error(f"the formula reads {taken[0]!r} too; rename this", "parameters", taken[0])
        return self.model_copy(update={"formula": str(self.tree.substituted(changed))})

    # Its parameters

    def given_parameters(self) -> dict[str, Any]:
        return {
            name: given.value if isinstance(given, Shaped) else given for name, given in self._own.items()
        }

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        changed = {
            name: old.model_copy(update={"value": new}) if isinstance(old := self._own[name], Shaped) else new
            for name, new in values.items()
        }
        return self.model_copy(update={"parameters": {**self._own, **changed}}) if changed else self

    def parameter_location(self, field: str) -> tuple[str, ...]:
        return (
            ("parameters", field, "value") if isinstance(self._own[field], Shaped) else ("parameters", field)
        )

    def options(self) -> dict[str, Any]:
        return {"formula": str(self.tree)}

    def written(self) -> Any:
        fields = super().written()
        if fields.pop("parameters", None):
            fields["parameters"] = {name: written(given) for name, given in self._own.items()}
        return fields

    # Its steps

    @property
    def fewest_steps(self) -> int:
        return max(_calls(self.formula), super().fewest_steps)

    def lower(self, context: Context, inputs: list[View]) -> View:
        values = dict(zip(self.read_names(len(inputs)), inputs, strict=True))
        self._check_ranks(values)
        for name in self.tree.names:
            if name in self._own:
                values[name] = context.parameter(name, shape_of(self._own[name]))

        def lowered(part: Term, arguments: list[View]) -> View:
            match part:
                case Call():
                    self._check_stretching(part, [argument.shape for argument in arguments])
                    return lower_call(context, part, arguments)
                case Number(value):
                    if not np.isfinite(rounded(np.array(value), context.dtype)):
                        raise self._mistake(part, f"this number is too large for {context.dtype}")
                    return context.constant(np.array([value]))
            assert isinstance(part, Name)
            return values.get(part.name) or context.constant(np.array([math.pi]))

        return self.tree.fold(lowered)

    def _check_ranks(self, values: Mapping[str, View]) -> None:
        """Stretching across different ranks would join a list to the wrong axis without a word."""
        ranks = {len(x.shape): f"{name} is {list(x.shape)}" for name, x in values.items() if x.shape != (1,)}
        if len(ranks) > 1:
            fix = "give them the same number of axes, with a reshape layer or `keep_axes`"
            raise spec_error(f"{' and '.join(ranks.values())}; {fix}", "formula")

    def _check_stretching(self, call: Call, shapes: list[Shape]) -> None:
        if not stretch_together(*shapes):
            rule = "from the last axis back, lengths must be equal or 1"
            raise self._mistake(call, f"cannot join the shapes {shapes_text(shapes)}; {rule}")
        limits.ROW_VALUES.check(math.prod(broadcast_shape(*shapes)), "its formula")

    def lower_integers(self, context: Context, steps: IntegerSteps, inputs: list[Quantized]) -> View:
        values = dict(zip(self.read_names(len(inputs)), inputs, strict=True))
        match self.tree:
            case Call("+" | "-" | "*" as operator, (Name(a), Name(b))) as only if {a, b} <= values.keys():
                self._check_ranks({name: x.values for name, x in values.items()})
                self._check_stretching(only, [x.values.shape for x in inputs])
                return steps.join(OPERATORS[operator], values[a], values[b])
        raise spec_error(
            "on integers it is one +, − or * of two layers; put a dequantize layer before it", "formula"
        )

    def wording(self, at: Placement) -> Wording:
        return Wording(expression=self.tree, operands=self.read_names(at.source_count), stated=("formula",))
