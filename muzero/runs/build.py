"""From a config to the parts that it describes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from muzero.envs.board import BoardGame
from muzero.envs.hex import Hex
from muzero.envs.history import with_history
from muzero.errors import unknown
from muzero.evaluation.positions import read_games
from muzero.networks.encoding import BoardEncoding
from muzero.networks.network import Network, built_in_torso
from muzero.planners.policy import Policy
from muzero.runs.config import Config
from muzero.runs.env_names import import_named, make_task
from muzero.settings import SettingError
from muzero.training import alphago
from muzero.training.actors import SearchActor
from muzero.training.devices import Devices
from muzero.training.learner import Learner
from muzero.training.replay import Symmetries
from muzero.training.stage import Stage
from muzero.training.trainer import Trainer
from muzero.types import Task, offers


def _torso(name: str, task: Task) -> Any:
    kind, _, target = name.strip().partition(":")
    if kind.lower() == "py":
        return import_named(target)
    if kind.lower() not in ("mlp", "resnet") or target:
        raise SettingError(
            "network.torso", str(unknown("torso", name, ["mlp", "resnet", "py:MODULE:FACTORY"]))
        )
    if kind.lower() == "resnet" and len(task.observation_shape) < 2:
        raise SettingError(
            "network.torso",
            f"the resnet torso needs a grid, and {task.name} has observations of shape "
            f"{task.observation_shape}",
        )
    return built_in_torso


def _encoding(name: str, task: Task) -> BoardEncoding | None:
    env = task.simulator
    # Any other game is observed from the mover's side already.
    if name == "native" or (name == "mover" and not isinstance(env, BoardGame)):
        return None
    if not isinstance(env, BoardGame):
        raise SettingError(
            "network.encoding",
            f"network.encoding = {name!r} needs a built-in board game, not {task.name}",
        )
    return BoardEncoding(name, env.transposed_actions() if isinstance(env, Hex) else None)


def make_policy(config: Config, task: Task) -> Policy:
    settings, learned = config.network, config.model == "learned"
    simulator = None
    if not learned:
        if task.simulator is None:
            raise SettingError(
                "model", f"model = 'simulator' needs a JAX environment, not {task.name}"
            )
        simulator = with_history(task.simulator, settings.history)
    network = Network(
        settings,
        task.observation_shape + ((settings.history,) if settings.history > 1 else ()),
        task.num_actions,
        learned,
        _torso(settings.torso, task),
        _encoding(settings.encoding, task),
        config.alphago.snapshots if config.alphago.enabled else 0,
    )
    if network.make_torso is not built_in_torso:
        try:
            jax.eval_shape(network.init, jax.random.key(0))
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise SettingError(
                "network.torso", f"the torso {settings.torso} fails ({cause})"
            ) from error
    discount = config.discount if task.num_players == 1 else -config.discount
    return Policy(network, config.search, discount, simulator)


def _alphago_stages(config: Config, task: Task, learner: Learner) -> list[Stage]:
    env, settings = task.simulator, config.alphago
    if env is None or env.num_players != 2:
        raise SettingError(
            "alphago.enabled", f"AlphaGo's pipeline needs a two-player game, not {task.name}"
        )
    if settings.games:
        expert = alphago.recorded_expert(read_games(Path(settings.games).expanduser(), task))
    else:
        expert = alphago.uct_expert(env, settings.expert_simulations, config.collect)
    return alphago.stages(settings, expert, learner, min(env.max_steps, config.targets.n_step))


def make_trainer(config: Config) -> Trainer:
    """Checks all that can be checked, and compiles nothing yet."""
    task = make_task(config.env)
    policy, env = make_policy(config, task), task.simulator
    symmetries = None
    if config.learn.symmetries and env is not None and offers(env, "symmetries"):
        symmetries = Symmetries(*env.symmetries())
    devices = Devices(config.devices)
    learner = Learner(
        policy.network, config.learn, config.targets, config.discount, devices, symmetries
    )
    if config.alphago.enabled:
        stages = _alphago_stages(config, task, learner)
    else:
        stages = [
            Stage(
                SearchActor(replace(policy, explore=True), config.collect, config.targets), learner
            )
        ]
    return Trainer(task, policy, stages, config.shortened, config.replay, config.seed, config.steps)
