"""The public face: one thin class and a few functions over the parts, each of which loads on first use."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnspec import suffixes
from nnspec.backends import Settings
from nnspec.errors import InputError
from nnspec.formats import loading
from nnspec.formats.examples import resolve
from nnspec.network import BaseNetwork

if TYPE_CHECKING:
    from nnspec.checks.compare.report import Comparison
    from nnspec.checks.diff import Difference
    from nnspec.checks.verify import Verification
    from nnspec.streaming import Carrying, Stream
    from nnspec.training import Epoch
    from nnspec.views.draw import Picture
    from nnspec.views.explain import Explanation, Neuron
    from nnspec.views.plot import Plot

PathLike = str | os.PathLike[str]


class Network(BaseNetwork):
    """A neural network: immutable, safe to call from many threads, and picklable.

    `folder` is where the spec's `file:` parameters lie. `engine` and `threads` change only the speed.
    """

    def save(
        self,
        path: PathLike,
        *,
        record: Mapping[str, Any] | None = None,
        explicit: bool = False,
        name: str | None = None,
        qdq: bool = False,
    ) -> None:
        """Write the network in the format that the suffix names, replacing any file there.

        A `record` takes the place of the network's own, and a `name` that of the spec's, with which an export's
        functions begin. `explicit` writes seeded values out. `qdq` chooses that form of quantized ONNX.
        """
        from nnspec.formats.contents import Contents

        suffixes.writer(Path(path)).write(Contents(self, record, explicit, name, qdq), Path(path))

    def dumps(self, *, record: Mapping[str, Any] | None = None, explicit: bool = False) -> str:
        """The YAML that `loads` reads back, needing no other file."""
        from nnspec.formats.contents import Contents
        from nnspec.formats.yaml.writer import pieces

        return "".join(pieces(Contents(self, record, explicit), None))

    def replace(self, weights: Mapping[str, Any]) -> "Network":
        """A new network with other values for some parameters. Of a record it keeps the inputs and targets."""
        from nnspec.editing import replace

        return replace(self, weights)

    def cut(
        self, start: str | Sequence[str] | None = None, stop: str | Sequence[str] | None = None
    ) -> "Network":
        """A new network that takes the values of the layers `start`, and gives those of the layers `stop`."""
        from nnspec.editing import cut

        return cut(self, start, stop)

    def quantize(self, x: Any, *, rounding: str = "tflite_micro") -> "Network":
        """A new network with the same real inputs and outputs and 8-bit integers between, scaled to these rows."""
        from nnspec.quantizing import quantize

        return quantize(self, [x], rounding)[0]

    def stream(self, *, carry: Mapping[str, str] | None = None) -> "Stream | Carrying":
        """A callable that takes a sequence one frame at a time, and keeps the state in between.

        `carry` is for a model that passes its state in and out: it leads from outputs to the inputs they fill.
        """
        from nnspec.streaming import Carrying, Stream

        return Carrying(self, carry) if carry else Stream(self)

    def verify(self, *, require: str | Iterable[str] | None = None) -> "Verification":
        """Replay the record. The result is true if it holds, and prints the first value that does not.

        `require` names what the record must have, as for `compare`.
        """
        from nnspec.checks.verify import verify

        return verify(self, require)

    def compare(
        self,
        dump: PathLike | Mapping[str, Any],
        x: Any = None,
        target: Any = None,
        *,
        tolerance: float | None = None,
        require: str | Iterable[str] | None = None,
    ) -> "Comparison":
        """Check a port's values, given under trace names. The result is true if they agree.

        `x` and `target` serve where the dump has none, and default to the record's. `require` names what must
        be checked, in place of the outputs: names of a trace or of layers, `all` or `gradients`.
        """
        from nnspec.checks.compare import compare

        return compare(self, dump, x, target, tolerance, require)

    def diff(
        self,
        other: "Network | PathLike",
        x: Any = None,
        target: Any = None,
        *,
        tolerance: float | None = None,
    ) -> "Difference":
        """What changes from this network to `other` and, given rows, how differently they behave.

        The result is true if they are the same within `tolerance`: in their parameters or, given rows, their outputs.
        """
        from nnspec.checks.diff import diff

        if x is None and target is not None:
            raise InputError("a target goes with rows; give `x` too")
        new = load(other) if isinstance(other, str | os.PathLike) else other
        return diff(self, new, None if x is None else [(x, target)], tolerance)

    def train(
        self,
        x: Any,
        target: Any,
        *,
        optimizer: str | Mapping[str, Any] | None = None,
        rate: float | None = None,
        momentum: float | None = None,
        epochs: int | None = None,
        batch: int | None = None,
        freeze: str | Sequence[str] | None = None,
        validation: float | tuple[Any, Any] | None = None,
        on_epoch: "Callable[[Epoch], object] | None" = None,
    ) -> "Network":
        """A new network with fitted weights. Settings that are left out come from the spec's `train:`.

        `validation` is a share of the rows to hold out, or a pair of other rows and their targets.
        """
        from nnspec.training import train

        rows, share = (validation, None) if isinstance(validation, tuple) else (None, validation)
        settings = {
            "optimizer": optimizer,
            "rate": rate,
            "momentum": momentum,
            "epochs": epochs,
            "batch": batch,
        }
        return train(self, x, target, settings | {"freeze": freeze, "validation": share}, rows, on_epoch)

    def explain(
        self,
        x: Any = None,
        target: Any = None,
        *,
        row: int = 1,
        layer: str | list[str] | None = None,
        neuron: "Neuron | list[Neuron] | None" = None,
        gradients: bool = False,
        digits: int = 6,
        rate: float | None = None,
        worksheet: bool = False,
        picture: bool | PathLike = False,
    ) -> "Explanation":
        """The worked sums for one row of `x`, or of the record. Rows count from 1, and neurons from 0.

        A `rate` adds the gradients, and the step of gradient descent that follows from them. A `worksheet` leaves
        the results blank. `picture` is an .svg or .png file to draw and refer to, or True for one within the Markdown.
        """
        from nnspec.views.explain import explain

        return explain(self, x, target, row, layer, neuron, gradients, digits, rate, worksheet, picture)

    def draw(
        self,
        path: PathLike | None = None,
        x: Any = None,
        target: Any = None,
        *,
        row: int = 1,
        digits: int | None = None,
        gradients: bool = False,
        labels: Sequence[object] | None = None,
    ) -> "Picture":
        """A picture with the values for one row of `x`, or of the record; saved if there is a `path`.

        `gradients` adds the network again, with each value's and weight's gradient in its place. `labels` are
        what a page calls the rows.
        """
        from nnspec.views.draw import Picture

        picture = Picture(self, x, target, row, digits, gradients, labels)
        if path is not None:
            picture.save(path)
        return picture

    def plot(
        self,
        path: PathLike | None = None,
        x: Any = None,
        target: Any = None,
        *,
        over: str | int | Sequence[str | int] | None = None,
        range: Sequence[float] | Sequence[Sequence[float]] | None = None,
        row: int = 1,
        layer: str | Sequence[str] | None = None,
    ) -> "Plot":
        """A curve over one input value or a map over two, under the rows of `x`; saved if there is a `path`.

        `over` picks those values, and the others come from `row`. `range` is (low, high), or one for each.
        `layer` adds a panel for each of its units.
        """
        from nnspec.views.plot import Plot

        plot = Plot(self, x, target, over, range, row, layer)
        if path is not None:
            plot.save(path)
        return plot

    def _repr_svg_(self) -> str:
        return self.draw().svg()

    def info(self) -> str:
        """Layers, shapes, parameter counts and the fingerprint, as a table."""
        from nnspec.views.info import Summary, info

        return Summary(info(self))


def load(
    source: PathLike,
    *,
    seed: int | None = None,
    loss: str | None = None,
    rounding: str | None = None,
    outputs: str | Sequence[str] | None = None,
    shapes: Sequence[Sequence[int]] | None = None,
    engine: str | None = None,
    threads: int | None = None,
) -> Network:
    """Read a network from a file, whose suffix gives its format, or `example:NAME`.

    `seed`, `loss` and `rounding` override the spec's, and drop the recorded values that they would change. `outputs`
    keeps only those. `shapes` fixes free axes: each input's as the file's own runtime takes it, for a batch of one.
    """
    path, wanted = resolve(source), loading.selection(outputs, shapes)
    with loading.located(path):
        stored = suffixes.read(path, wanted)
    with loading.located(path, stored.text):
        folder = Path(os.path.realpath(path)).parent
        overrides = {"seed": seed, "loss": loss, "rounding": rounding if "rounding" in stored.data else None}
        network = loading.build(Network, stored, folder, overrides, Settings(engine, threads))
    return network if stored.is_selected else loading.selected(network, wanted)


def from_torch(module: Any, input_shape: Any = None, *more_shapes: Any, **keywords: Any) -> Network:
    """Copy a PyTorch module, as it computes after `eval()`.

    The other arguments are those of its `forward`, each as one row's shape or as an example batch.
    """
    from nnspec.importers.torch import require_module

    require_module(module)
    from nnspec.importers.torch.capture import convert

    shapes = [input_shape, *more_shapes] if input_shape is not None or more_shapes else []
    return loading.build(Network, convert(module, shapes, keywords), Path.cwd(), {}, Settings(None, None))


def trace_torch(module: Any, /, *inputs: Any, **keywords: Any) -> dict[str, Any]:
    """What PyTorch itself computes for a batch, under the trace names of `from_torch`'s network, for `compare`."""
    from nnspec.importers.torch import require_module

    require_module(module)
    from nnspec.importers.torch.capture import trace

    return trace(module, inputs, keywords)


def from_sklearn(estimator: Any) -> Network:
    """Copy a fitted MLPClassifier or MLPRegressor, alone or behind scalers in a Pipeline."""
    from nnspec.importers.sklearn import convert

    return loading.build(Network, convert(estimator), Path.cwd(), {}, Settings(None, None))


def loads(
    text: str, *, folder: PathLike = ".", engine: str | None = None, threads: int | None = None
) -> Network:
    """Read a network from YAML or JSON text. `folder` is where its `file:` parameters lie."""
    from nnspec.formats.yaml import read_string

    stored = read_string(text)
    with loading.located(None, stored.text):
        return loading.build(Network, stored, Path(folder).absolute(), {}, Settings(engine, threads))
