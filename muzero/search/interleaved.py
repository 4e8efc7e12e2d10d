"""The walks of many roots on a CPU, several at a time.

One walk mostly waits, for memory and for its own last result. Side by side, those waits overlap.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.kernel import write
from muzero.search.walk import Taken, Walker

WIDTH = 8
LEAST_ROOTS = 32  # With fewer, too many places stay empty while the longest walks end.


# The stack of walks that go on, its height, and each root's latest edge. A row is (lane, *edge).
_Progress = tuple[Array, Array, Array]


def _row(walker: Walker, taken: Taken) -> tuple[Array, Array]:
    return jnp.stack([walker.lane, *taken[:-1]]), walker.goes_on(taken)


def _record(progress: _Progress, step: tuple[Array, Array]) -> tuple[_Progress, None]:
    (stack, height, latest), (row, goes_on) = progress, step
    return (write(stack, row, height), height + goes_on, write(latest, row, row[0])), None


def last_edges(walker_of: Callable[[Array], Walker], batch: int) -> Taken:
    """[B] As `Walker.last` for each lane. When a walk ends, a waiting one takes its place."""

    def first(lane: Array) -> tuple[Array, Array]:
        return _row(walker := walker_of(lane), walker.first())

    def onward(row: Array) -> tuple[Array, Array]:
        return _row(walker := walker_of(row[0]), walker.after(Taken(*row[1:])))

    def advance(progress: _Progress) -> _Progress:
        stack, height, latest = progress
        bottom = jnp.maximum(height - WIDTH, 0)
        top = lax.dynamic_slice_in_dim(stack, bottom, WIDTH, allow_negative_indices=False)
        rows, goes_on = jax.vmap(onward)(top)
        # Near the end fewer walks are left than WIDTH. What lies above them goes to a spare row.
        is_walk = bottom + jnp.arange(WIDTH) < height
        rows = jnp.where(is_walk[:, None], rows, batch)
        return lax.scan(_record, (stack, bottom, latest), (rows, goes_on & is_walk))[0]

    blank = jnp.zeros((batch + 1, len(Taken._fields)), jnp.int32)
    firsts = lax.map(first, jnp.arange(batch, dtype=jnp.int32))
    start, _ = lax.scan(_record, (blank, jnp.int32(0), blank), firsts)
    _, _, latest = lax.while_loop(lambda progress: progress[1] > 0, advance, start)
    return Taken(*latest[:batch].T[1:])
