"""Who moves next, and whose a value is. There are two forms.

**Zero-sum**, for one player or two. A value belongs to the player about to move, and a reward to
the player who just moved. A discount is positive if the same player moves next, negative if the
opponent does, and 0 at termination.

**By seat**, for any other game. Values and rewards have a last axis of P players, which starts with
the mover and goes round the table. A discount is never negative, and a step `passes` the turn on by
0 to P − 1 seats. Only environments and their episodes count from the first seat.

The functions take Python's numbers, and NumPy's or JAX's arrays.
"""

from typing import Any

import jax.numpy as jnp

END = 0.0
DISCOUNTS = (-1.0, END, 1.0)  # the classes of a learned one


def seats(game: Any) -> int:
    """P, for an environment or a task in the form by seat. Otherwise 0."""
    players = game.num_players
    by_seat = players > 2 or (players == 2 and (game.general_sum or game.hidden_information))
    return players * by_seat


def discounts(game: Any) -> tuple[int, ...]:
    """Those that an environment may return."""
    return (0, 1) if seats(game) else (0, 1, -1)[: 1 + game.num_players]


def discount(mover: Any, next_mover: Any, is_over: Any = False) -> Any:
    return (2.0 * (mover == next_mover) - 1) * (1 - is_over) + 0


def assumed(gamma: float, players: int) -> float:
    """The discount of a model that does not learn it: two players take turns."""
    return -gamma if players == 2 else gamma


def backed_up(reward: Any, discount: Any, value: Any) -> Any:
    """What a step is worth to its mover, from the value of the state that it reached."""
    return reward + discount * value


def moves_again(discount: Any) -> Any:
    return discount > 0


def next_seat(seat: Any, discount: Any) -> Any:
    """Seats are 0 and 1."""
    return seat ^ (discount < 0)


def for_seat(value: Any, owner: Any, seat: Any = 0) -> Any:
    """A value or a reward of the player in the seat `owner`, as it counts for `seat`."""
    return discount(owner, seat) * value + 0


def rotated(values: Any, by: Any) -> Any:
    """[..., P], [...] The same values, counted from a player who sits `by` seats earlier."""
    players = values.shape[-1]
    shift = jnp.expand_dims(by % players, -1)
    return sum(jnp.where(shift == k, jnp.roll(values, k, -1), 0) for k in range(players))


def for_each(flag: Any, values: Any) -> Any:
    """`flag`, with an axis for the players if `values` has one."""
    return flag[..., None] if values.ndim > flag.ndim else flag


def movers(values: Any, axes: int = 1) -> Any:
    """The mover's own, in either form. `axes` come before that of the players."""
    return values[..., 0] if values.ndim > axes else values
