"""Who moves next, and whose a value is: the zero-sum form, for one player or two.

A value belongs to the player about to move, and a reward to the player who just moved. A discount
is positive if the same player moves next, negative if the opponent does, and 0 at termination.
The functions take Python's numbers, and NumPy's or JAX's arrays.
"""

from typing import Any

END = 0.0
DISCOUNTS = (-1.0, END, 1.0)  # the classes of a learned one


def discounts(players: int) -> tuple[int, ...]:
    """Those that an environment may return."""
    return (0, 1, -1)[: 1 + players]


def discount(mover: Any, next_mover: Any, is_over: Any = False) -> Any:
    return (2.0 * (mover == next_mover) - 1) * (1 - is_over) + 0


def assumed(gamma: float, players: int) -> float:
    """The discount of a model that does not learn it: two players take turns."""
    return gamma if players == 1 else -gamma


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
