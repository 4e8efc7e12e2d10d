"""A card game for three, with hidden hands.

    muzero train hidden --set env=py:examples.card_game:Tricks

Six cards are dealt, two to each player. In each of two tricks all play one card in turn, and the
highest takes the trick and leads the next. The first trick costs 1, and the second pays 2.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

import muzero

CARDS = 6


class State(NamedTuple):
    holder: Array  # [6] the seat that each card was dealt to
    played: Array  # [6] the move at which each card was played, or −1
    mover: Array


class Tricks(muzero.Env):
    num_actions = CARDS
    num_players = 3
    hidden_information = True
    max_steps = CARDS
    rules = "The highest card takes a trick. The first trick costs 1, and the second pays 2."

    def reset(self, key: Array) -> State:
        holder = jax.random.permutation(key, jnp.arange(CARDS) % 3)
        return State(holder, jnp.full(CARDS, -1, jnp.int32), jnp.int32(0))

    def mover(self, state: State) -> Array:
        return state.mover

    def legal(self, state: State) -> Array:
        return (state.holder == state.mover) & (state.played < 0)

    def step(self, state: State, action: Array, key: Array) -> muzero.Step:
        move = state.played.max() + 1
        played = state.played.at[action].set(move)
        highest = jnp.where(played // 3 == move // 3, jnp.arange(CARDS), 0).max()
        taker, is_complete = state.holder[highest], move % 3 == 2
        mover = jnp.where(is_complete, taker, (state.mover + 1) % 3)
        rewards = (jnp.arange(3) == taker) * is_complete * jnp.where(move < 3, -1.0, 2.0)
        return muzero.Step(State(state.holder, played, mover), rewards, 1.0 * (move < CARDS - 1))

    def view(self, state: State, seat: Array) -> Array:
        """One's own cards and seat, and the order in which cards were played."""
        order = jax.nn.one_hot(state.played, CARDS).ravel()
        return jnp.concatenate([state.holder == seat, jnp.arange(3) == seat, order])

    def observe(self, state: State) -> Array:
        return self.view(state, state.mover)

    def redeal(self, state: State, key: Array) -> State:
        """The cards that the mover has not seen go to the other two anew."""
        unseen = (state.holder != state.mover) & (state.played < 0)
        # Sorted first, so that nothing of the true deal is left.
        seats = jnp.sort(jnp.where(unseen, state.holder, 3))
        places = jnp.argsort(jnp.argsort(jnp.where(unseen, jax.random.uniform(key, (CARDS,)), 2)))
        return state._replace(holder=jnp.where(unseen, seats[places], state.holder))

    def action_name(self, action: int) -> str:
        return str(action + 1)

    def render_view(self, state: State) -> str:
        order = sorted(range(CARDS), key=lambda card: int(state.played[card]))
        table = [str(card + 1) for card in order if state.played[card] >= 0]
        hand = [str(card + 1) for card in range(CARDS) if self.legal(state)[card]]
        return f"Played: {' '.join(table) or 'nothing'}. Your hand: {' '.join(hand)}"
