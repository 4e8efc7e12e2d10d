"""The part of a search that is worth drawing."""

import heapq
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from muzero.core.types import Env, Position, Task
from muzero.dynamics.sampled import Drawn
from muzero.planners.base import Branch, Decision, proof_text
from muzero.search.exact.negamax import Visit
from muzero.search.tree import NO_NODE, ROOT, Tree

MOST_DRAWN = 50
Path = tuple[int, ...]


def outline_tree(tree: Tree, chosen: Any, task: Task, name_outcome: Callable[[int], str]) -> Branch:
    """The most visited nodes of the first lane. Q is for the player who made the move."""
    stats, prior, edge, outcomes = jax.tree.map(
        lambda x: np.asarray(x)[:, 0], (tree.stats, tree.prior, tree.edge, tree.outcomes)
    )
    state = tree.leaf.state
    drawn = np.asarray(state.actions)[:, 0] if isinstance(state, Drawn) else None
    root = Branch("", [f"N {stats.visits[ROOT] - 1}", f"V {stats.value[ROOT]:.3g}"], chosen=True)
    # (−visits, node, action, the branch above). An outcome has no action.
    frontier: list[tuple[int, int, int, Branch]] = []

    def offer_actions(node: int, branch: Branch) -> None:
        for action in np.flatnonzero(stats.children[node] != NO_NODE):
            heapq.heappush(frontier, (-stats.child_visits[node, action], node, int(action), branch))

    def add_action(node: int, action: int, parent: Branch) -> None:
        lines = [f"N {stats.child_visits[node, action]}", f"Q {stats.q[node, action]:.3g}"]
        if prior is not None:
            lines.append(f"P {prior[node, action]:.2f}")
        if stats.proved is not None and stats.proved[node, action]:
            lines.append(proof_text(stats.q[node, action], task.num_players))
        move = action if drawn is None else drawn[node, action]
        is_best = np.array_equal(move, chosen) if node == ROOT else not parent.children
        branch = Branch(task.action_name(move), lines, chosen=parent.chosen and is_best)
        parent.children.append(branch)
        child = stats.children[node, action]
        if tree.graph is not None and tree.graph.node[child, 0] != child:
            lines.append("seen before")
            return
        is_certain = edge.odds is not None and edge.odds[child].max() > 0.999
        if outcomes is None or is_certain:
            offer_actions(child, branch)
        while outcomes is not None and not is_certain and child != NO_NODE:
            heapq.heappush(frontier, (-stats.visits[child], child, NO_NODE, branch))
            child = outcomes.sibling[child]

    def add_outcome(node: int, parent: Branch) -> None:
        q, label = edge.reward[node] + edge.discount[node] * stats.value[node], outcomes.label[node]
        name, lines = f"outcome {len(parent.children)}", [f"N {stats.visits[node]}", f"Q {q:.3g}"]
        if edge.odds is not None:
            name, lines = name_outcome(int(label)), [*lines, f"P {edge.odds[node, label]:.2f}"]
        parent.children.append(Branch(name, lines, is_outcome=True))
        offer_actions(node, parent.children[-1])

    offer_actions(ROOT, root)
    for _ in range(MOST_DRAWN):
        if not frontier:
            break
        _, node, action, parent = heapq.heappop(frontier)
        if action == NO_NODE:
            add_outcome(node, parent)
        else:
            add_action(node, action, parent)
    return root


def outline_expectation(
    env: Env, position: Position, decision: Decision, value: Callable[[Position], float]
) -> Branch:
    """Each move with its outcomes. `value` is that of an unfinished position."""
    action: Any
    outcome: Any
    root = Branch("", [f"V {decision.value:.3g}"], chosen=True)
    for action in np.flatnonzero(position.legal).astype(np.int32):
        lines = [f"Q {decision.moves['q'][action]:.3g}"]
        branch = Branch(env.action_name(int(action)), lines, chosen=action == decision.action)
        root.children.append(branch)
        odds = (
            np.zeros(0)
            if env.deterministic
            else np.asarray(env.outcome_probabilities(position.state, action))
        )
        for outcome in np.flatnonzero((odds > 0) & (odds < 1)).astype(np.int32):
            state, q, discount = env.step_with_outcome(position.state, action, outcome)
            if discount:
                q += discount * value(position.then(action, Position(state, None, None)))
            lines = [f"Q {q:.3g}", f"P {odds[outcome]:.2f}"]
            branch.children.append(Branch(env.outcome_name(int(outcome)), lines, is_outcome=True))
    return root


def visits_by_path(trace: list[Visit]) -> dict[Path, Visit]:
    """Name each traced node by the moves that lead to it, in the order of the search."""
    found = []
    path: Path = ()
    for visit in reversed(trace):
        path = (*path[: int(visit.ply) - 1], int(visit.action))
        found.append((path, visit))
    return dict(reversed(found))


def bound_text(visit: Visit, reward: float, sign: float) -> str:
    """`reward + sign · value`, marked ≤ or ≥ where the search found only a bound."""
    side = sign * visit.bound
    return f"{'≥ ' if side > 0 else '≤ ' if side < 0 else ''}{reward + sign * visit.value + 0:.3g}"


def outline_trace(
    trace: list[Visit],
    depth: int,
    root: Branch,
    chosen: int,
    legal: Callable[[Path], list[int]],
    name: Callable[[int], str],
) -> Branch:
    """The alpha-beta tree down to `depth`, with every value for the player at the root."""
    visits = visits_by_path(trace)
    moves_searched: dict[Path, list[int]] = {}
    for path in visits:
        moves_searched.setdefault(path[:-1], []).append(path[-1])

    def grow(branch: Branch, path: Path, reward: float, sign: float) -> None:
        searched = moves_searched.get(path, [])
        for action in searched:
            visit = visits[(*path, action)]
            gained, turn = reward + sign * visit.reward, sign * visit.discount
            child = Branch(name(action), [bound_text(visit, gained, turn)])
            child.chosen = not path and action == chosen
            branch.children.append(child)
            if visit.expanded and len(path) + 1 < depth:
                grow(child, (*path, action), gained, turn)
        skipped = [action for action in legal(path) if action not in searched]
        branch.children += [Branch(name(action), [], pruned=True) for action in skipped]

    grow(root, (), 0, 1)
    return root
