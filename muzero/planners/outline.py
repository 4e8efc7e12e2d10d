"""The part of an exact search that is worth drawing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from muzero.core.env import Env
from muzero.core.types import Position
from muzero.planners.base import Branch, Decision
from muzero.search.exact.negamax import Visit

Path = tuple[int, ...]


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
