"""The allocator: blocks that live at once never meet, and little room is wasted."""

import numpy as np
import pytest

from nnspec.ir.allocation import Block, allocate


def busiest(blocks):
    """The most that is needed at one time, which no arena can be smaller than."""
    changes = np.zeros(max(block.last for block in blocks) + 2, int)
    for size, first, last in blocks:
        changes[first] += size
        changes[last + 1] -= size
    return changes.cumsum().max()


@pytest.mark.parametrize("seed", range(40))
def test_blocks_that_live_at_once_never_meet(seed):
    rng = np.random.default_rng(seed)
    count, alignment = rng.integers(1, 300), int(rng.choice([1, 3, 64]))
    sizes, first = rng.integers(0, rng.choice([4, 500]), count), rng.integers(0, 100, count)
    last = first + rng.integers(0, rng.choice([2, 10, 100]), count)
    arena = allocate([Block(*row) for row in np.c_[sizes, first, last].tolist()], alignment)
    starts = np.array(arena.offsets)
    ends = starts + sizes
    assert (starts >= 0).all() and (ends <= arena.size).all() and not (starts % alignment).any()
    together = np.maximum.outer(first, first) <= np.minimum.outer(last, last)
    overlap = np.maximum.outer(starts, starts) < np.minimum.outer(ends, ends)
    assert not np.triu(together & overlap, 1).any()


def test_nothing_needs_no_room():
    assert allocate([]) == (0, [])


def test_a_small_early_block_does_not_split_the_room_of_large_ones():
    blocks = [Block(10, 0, 1), Block(1, 1, 2), Block(20, 2, 3), Block(20, 3, 4)]
    assert allocate(blocks).size == 40


@pytest.mark.parametrize(
    "blocks",
    [
        lambda n: [Block(8, i, i + 1) for i in range(n)],
        lambda n: [Block(1 + i % 7, i, 2 * n - i) for i in range(n)],
        lambda n: [Block(1, i, n) if i % 2 else Block(10**6 + i, i, i + 1) for i in range(n)],
        lambda n: [Block(8, i, i // 1000 * 1000 + 999) for i in range(n)],
    ],
    ids=["chain", "gradients", "branches with large temporaries", "many wide joins"],
)
def test_large_programs_waste_little(blocks):
    blocks = blocks(20_000)
    assert allocate(blocks).size <= 1.05 * busiest(blocks)
