"""Single examples of what a model imagines, beside what is real, as plain data."""

from typing import Any

import jax
import numpy as np

from muzero.core.env import offers
from muzero.core.types import Position, Task
from muzero.diagnosis.model_errors import Play, Row, Unrolled, paired_states
from muzero.dynamics.paired import BEYOND, ENDED, GOING, ILLEGAL
from muzero.dynamics.sampled import Drawn
from muzero.envs import history
from muzero.search.tree import NO_NODE, ROOT, Tree

MOST_SHOWN = 300
_LONGEST_TEXT = 600
STATUSES = {GOING: "", ENDED: "the end", BEYOND: "beyond the end", ILLEGAL: "illegal"}


def _described(task: Task, state: Any, observation: Any = None) -> str:
    env = task.simulator
    if env is not None and offers(env, "render"):
        return env.render(state)[:_LONGEST_TEXT]
    seen = np.ravel(observation if env is None else env.observe(state))
    return np.array2string(seen, precision=3, suppress_small=True, threshold=24)


def worst_start(unrolled: Unrolled) -> int:
    """The column in which imagination drifts furthest."""
    errors = unrolled.errors
    return int(
        (errors.reward * unrolled.happened + errors.value * unrolled.goes_on).sum(0).argmax()
    )


def trajectory(task: Task, play: Play, unrolled: Unrolled, column: int) -> Row:
    def state(position: Position) -> str:
        return _described(task, position.state, position.observation)

    def beliefs(source: tuple[Any, ...], depth: int, goes_on: bool) -> Row:
        reward, value, move = (x[depth, column] for x in source)
        return {
            "reward": float(reward),
            "value": float(value),
            "move": task.action_name(move) if goes_on else None,
        }

    steps = []
    for depth in np.flatnonzero(unrolled.happened[:, column]).tolist():
        step, goes_on = unrolled.step[depth, column], unrolled.goes_on[depth, column]
        steps.append(
            {
                "depth": depth + 1,
                "action": task.action_name(play.action[step]),
                "state": state(play.after[step]),
                "real": beliefs(unrolled.real, depth, goes_on)
                | ({} if goes_on else {"value": None}),
                "imagined": beliefs(unrolled.imagined, depth, goes_on),
            }
        )
    return {"start": state(play.before[unrolled.step[0, column]]), "steps": steps}


def tree_nodes(task: Task, tree: Tree) -> list[Row]:
    """The most visited nodes of the root whose search met the largest errors, parents first.

    `q` is for the player who made the move.
    """
    states, stats = paired_states(tree), tree.stats
    assert states.errors is not None
    errors = states.errors.reward * (states.status <= ENDED) + states.errors.value * (
        states.status == GOING
    )
    lane = int(errors.sum(0).argmax())
    # A parent has more visits than its child, so it is kept if the child is, and comes before it.
    order = np.argsort(-stats.visits[:, lane], kind="stable")[:MOST_SHOWN]
    nodes = []
    for node in order[stats.visits[order, lane] > 0].tolist():
        parent, slot, status = (
            int(x[node, lane]) for x in (tree.parent, tree.action, states.status)
        )
        true = jax.tree.map(lambda x, node=node: x[node, lane], states.true)
        true = true.inner if isinstance(true, history.State) else true
        row = {
            "id": node,
            "parent": None if parent == NO_NODE else parent,
            "visits": int(stats.visits[node, lane]) - (node == ROOT),
            "value": float(tree.leaf.value[node, lane]),
            "status": STATUSES[status],
            "state": _described(task, true) if status <= ENDED else None,
        }
        if node != ROOT:
            drawn = tree.leaf.state
            row |= {
                "move": task.action_name(
                    drawn.actions[parent, lane, slot] if isinstance(drawn, Drawn) else slot
                ),
                "prior": float(tree.prior[parent, lane, slot]),
                "q": float(stats.q[parent, lane, slot]),
                "reward": float(tree.edge.reward[node, lane]),
            }
        nodes.append(row)
    return nodes
