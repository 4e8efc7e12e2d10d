"""Alpha-beta on a tree given as nested lists, as in a textbook."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from muzero.envs.builtin.explicit_tree import ExplicitTree
from muzero.envs.jax_task import JaxTask
from muzero.planners.alphabeta import AlphaBeta, AlphaBetaSettings, MinimaxSettings
from muzero.planners.base import Branch
from muzero.planners.outline import Path, outline_trace, visits_by_path


class TreeSolution(NamedTuple):
    """A path is the branch numbers, from 0, that lead to a node."""

    value: float
    move: int
    nodes: int
    leaves: list[float]  # those read, in order
    pruned: list[Path]  # the top of each subtree that was skipped


def solve_lists(tree: Sequence[Any], pruning: bool) -> tuple[TreeSolution, Branch]:
    env = ExplicitTree(tree)
    planner = AlphaBeta(JaxTask("tree", env), AlphaBetaSettings() if pruning else MinimaxSettings())
    found = planner.run(np.int32(0), env.max_steps, trace=(env.max_steps, len(env.paths)))
    assert found is not None, "only a deadline stops a search"
    visits = visits_by_path(found.trace)
    entered = {(), *visits}
    solution = TreeSolution(
        value=found.value + 0,
        move=found.action,
        nodes=planner.nodes,
        leaves=[env.leaves[path] for path in visits if path in env.leaves],
        pruned=sorted(p for p in env.paths if p not in entered and p[:-1] in entered),
    )
    branches = dict(zip(env.paths, env.branches, strict=True))
    root = Branch("", [f"{solution.value:.3g}"], chosen=True)
    return solution, outline_trace(
        found.trace,
        env.max_steps,
        root,
        found.action,
        lambda p: list(range(branches[p])),
        "#{}".format,
    )
