"""What layers keep from one frame of a stream to the next."""

from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.numerics import basic
from nnspec.numerics.piecewise import choose


class StreamState:
    """Values that a frame reads, which are zeros for the first, each with what it leaves for the next frame."""

    def __init__(self, window: int) -> None:
        self.window = window
        """How many steps, with the present one, are kept by a layer that needs them all."""
        self.is_bounded = True
        """Whether no layer does."""
        self.most_steps: int | None = None
        self.carried: list[tuple[View, View]] = []
        """What it leaves may lie anywhere, and need be written only by the frame's end."""

    def carry(self, steps: Builder, after: View) -> View:
        """What `after` was in the frame before."""
        self.carried.append((before := steps.new(after.shape), after))
        return before

    def resume(self, steps: Builder, out: View, start: View | None, final: View) -> None:
        """Write to `out` what `final` was in the frame before, or for the first frame `start` or zeros."""
        before = self.carry(steps, final)
        if start:
            steps.map(choose, self.carry(steps, steps.constant(1.0)), before, start, out=out)
        else:
            steps.copy(before, out=out)

    def position(self, steps: Builder, most: int) -> View:
        """How many frames have come before, of which there may be only so many in all."""
        self.most_steps = min(most, self.most_steps or most)
        before = self.carry(steps, after := steps.new((1,)))
        steps.map(basic.add, before, 1.0, out=after)
        return before

    def recent(self, steps: Builder, x: View, axis: int, length: int | None = None) -> View:
        """The one step of `x` after earlier ones, `length` in all along `axis`; or as many as the window has."""
        self.is_bounded &= length is not None
        earlier = (length or self.window) - 1
        whole = steps.new((*x.shape[:axis], earlier + 1, *x.shape[axis + 1 :]))
        steps.copy(self.carry(steps, whole.narrow(axis, 1, earlier)), out=whole.narrow(axis, 0, earlier))
        steps.copy(x, out=whole.narrow(axis, earlier, 1))
        return whole
