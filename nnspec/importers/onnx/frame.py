"""Between a tensor's axes and a layer's, which has none for the batch."""

from collections.abc import Collection, Sequence

from nnspec.importers.draft import Draft
from nnspec.importers.onnx.values import Constant, Flow
from nnspec.importers.value import Value


class Frame:
    """Tensors of one rank, without the axes of length 1 that their layers lack. That saves reshaping those.

    The `busy` axes, which an operation works on, always stay.
    """

    def __init__(self, draft: Draft, flows: Sequence[Flow], busy: Collection[int]) -> None:
        self._draft, self._rank = draft, flows[0].rank
        idle = [a for a in range(self._rank) if a not in busy and all(x.shape[a] == 1 for x in flows)]
        surplus = self._rank - max(len(draft.shape_of(x.value.source)) for x in flows)
        count = surplus if 0 < surplus <= len(idle) else int(idle[:1] == [0] and self._rank > 1)
        self._kept = [axis for axis in range(self._rank) if axis not in idle[:count]]
        self.values = [draft.reshape(x.value, [x.shape[axis] for axis in self._kept]) for x in flows]

    def axis(self, axis: int) -> int:
        return self._kept.index(axis)

    def array(self, array: Constant) -> Constant:
        return array.reshape([array.shape[axis] for axis in self._kept])

    def restored(self, value: Value) -> Value:
        """A result with as many axes as `values`, with the others back in place."""
        lengths = dict(zip(self._kept, value.shape, strict=True))
        return self._draft.reshape(value, [lengths.get(axis, 1) for axis in range(self._rank)])
