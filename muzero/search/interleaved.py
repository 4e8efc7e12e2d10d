"""The walks of many roots on a CPU, several at a time.

One walk mostly waits, for memory and for its own last result. Side by side, those waits overlap.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core.kernel import read, write
from muzero.search.walk import Taken, Walker

WIDTH = 8
LEAST_ROOTS = 32  # With fewer, too many places stay empty while the longest walks end.


class _Progress(NamedTuple):
    waiting: Array  # [B] a stack of the lanes whose walks go on
    height: Array
    latest: Taken  # [B] each root's edge


def last_edges(walker_of: Callable[[Array], Walker], batch: int) -> Taken:
    """[B] As `Walker.last` for each lane. When a walk ends, a waiting one takes its place."""

    def follow(progress: _Progress, lanes: Array, actions: Array, count: Any) -> _Progress:
        """In a loop of its own, or XLA would choose each action again for every use of it."""

        def one(i: Array, progress: _Progress) -> _Progress:
            waiting, height, latest = progress
            walker = walker_of(lane := read(lanes, i))
            depth = write(latest.depth, read(latest.depth, lane) + 1, lane)
            parent = write(latest.parent, read(latest.child, lane), lane)
            taken = walker.take(read(depth, lane), read(parent, lane), read(actions, i))
            action = write(latest.action, taken.action, lane)
            latest = Taken(depth, parent, action, write(latest.child, taken.child, lane))
            return _Progress(write(waiting, lane, height), height + walker.goes_on(taken), latest)

        return lax.fori_loop(0, count, one, progress)

    def advance(progress: _Progress) -> _Progress:
        waiting, height, latest = progress
        bottom = jnp.maximum(height - WIDTH, 0)
        # Near the end fewer walks are left than WIDTH. What lies above them is not followed.
        top = lax.dynamic_slice_in_dim(waiting, bottom, WIDTH, allow_negative_indices=False)
        actions = jax.vmap(lambda lane: walker_of(lane).action_at(read(latest.child, lane)))(top)
        return follow(progress._replace(height=bottom), top, actions, height - bottom)

    lanes, zeros = jnp.arange(batch, dtype=jnp.int32), jnp.zeros(batch, jnp.int32)
    firsts = jax.vmap(lambda lane: walker_of(lane).root_action())(lanes)
    above_roots = _Progress(zeros, jnp.int32(0), Taken(zeros, zeros, zeros, zeros))
    start = follow(above_roots, lanes, firsts, batch)
    return lax.while_loop(lambda progress: progress.height > 0, advance, start).latest
