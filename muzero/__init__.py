"""Planning with learned models. The names below and `muzero.search.mctx_api` are the public API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from muzero.api.check import check_env
    from muzero.api.commands import analyze, available, evaluate, grade, play, solve_tree
    from muzero.api.compare import compare
    from muzero.api.diagnose import diagnose
    from muzero.api.record import record
    from muzero.core.errors import UserError
    from muzero.core.types import Env, Step, Trajectory
    from muzero.envs.host.contract import HostEnv, TimeStep
    from muzero.envs.names import make_env
    from muzero.experiments.report import report
    from muzero.experiments.reproduce import reproduce
    from muzero.experiments.run import experiment
    from muzero.experiments.tuning.tune import tune
    from muzero.networks.heads import Heads
    from muzero.networks.model import Model
    from muzero.planners.agent import Agent
    from muzero.planners.contract import Plan, PlanningModel
    from muzero.runs.planner_names import load
    from muzero.runs.train import train
    from muzero.search.rules.rule import Rule
    from muzero.search.tree import Node
    from muzero.training.losses import Loss
    from muzero.training.targets.bonus import Bonus
    from muzero.training.targets.maker import TargetMaker
    from muzero.training.unroll import Unroll

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Bonus",
    "Env",
    "Heads",
    "HostEnv",
    "Loss",
    "Model",
    "Node",
    "Plan",
    "PlanningModel",
    "Rule",
    "Step",
    "TargetMaker",
    "TimeStep",
    "Trajectory",
    "Unroll",
    "UserError",
    "analyze",
    "available",
    "check_env",
    "compare",
    "diagnose",
    "evaluate",
    "experiment",
    "grade",
    "load",
    "make_env",
    "play",
    "record",
    "report",
    "reproduce",
    "solve_tree",
    "train",
    "tune",
]

# Imported on first use, so that `--help` is quick and a worker can choose its core before JAX
# loads.
_HOMES = {
    "api.record": ("record",),
    "envs.host.contract": ("HostEnv", "TimeStep"),
    "training.targets.bonus": ("Bonus",),
    "training.targets.maker": ("TargetMaker",),
    "networks.heads": ("Heads",),
    "planners.contract": ("Plan", "PlanningModel"),
    "api.check": ("check_env",),
    "core.errors": ("UserError",),
    "networks.model": ("Model",),
    "training.losses": ("Loss",),
    "training.unroll": ("Unroll",),
    "planners.agent": ("Agent",),
    "api.commands": ("analyze", "available", "evaluate", "grade", "play", "solve_tree"),
    "api.compare": ("compare",),
    "api.diagnose": ("diagnose",),
    "envs.names": ("make_env",),
    "experiments.reproduce": ("reproduce",),
    "experiments.report": ("report",),
    "experiments.tuning.tune": ("tune",),
    "experiments.run": ("experiment",),
    "runs.planner_names": ("load",),
    "runs.train": ("train",),
    "search.rules.rule": ("Rule",),
    "search.tree": ("Node",),
    "core.types": ("Env", "Step", "Trajectory"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"muzero.{module}"), name)
    raise AttributeError(f"module 'muzero' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
