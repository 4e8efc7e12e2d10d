"""From a run's folder, or an agent in memory, to an agent for some task."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from muzero.assembly.parts import task_of
from muzero.assembly.policy import make_policy, plain
from muzero.config.loading import read_stored
from muzero.config.schema import PART_KEYS, Config
from muzero.core import trust
from muzero.core.env import Env
from muzero.core.errors import SettingError, UserError, about, unknown
from muzero.core.progress import warn
from muzero.core.settings import OBJECT, is_users
from muzero.core.types import Position, Task
from muzero.envs.spaces import Spaces, read_spaces, require_same_keys, spaces_of
from muzero.networks.moments import Moments, RewardSizes
from muzero.networks.network import AUXILIARY, Network, Weights
from muzero.planners.agent import Agent
from muzero.planners.policy import SearchPolicy
from muzero.runs.storage import arrays
from muzero.runs.storage.folder import RunFolder

PRETRAINED = Path(__file__).parents[1] / "pretrained"
_ONLY_FOR_TRAINING = re.compile(rf"^(params|kept/\w+)/{AUXILIARY}/")
_NOT_THE_NETWORK = re.compile(rf"^(params/{AUXILIARY}|kept)/")
# Weights fit a network that differs in these, but mean something else there.
_MEANINGS = (
    "value_limit",
    "value_spacing",
    "squashed_mean",
    "least_std",
    "scale_rewards",
    "encoding",
    "normalize_observations",
    "box_policy",
)


class Source(NamedTuple):
    """A trained network, with the config that it is to play by."""

    name: str
    config: Config
    weights: Path | Weights
    spaces: Spaces | None = None


def pretrained() -> list[str]:
    return sorted(f"pretrained/{path.parent.name}" for path in PRETRAINED.glob("*/config.toml"))


def find_run(name: str, others: tuple[str, ...] = ()) -> RunFolder:
    """`others` are further names that the user might have meant."""
    folder = RunFolder(Path(name).expanduser())
    if folder.config.exists():
        return folder
    if name.lower().rstrip("/") in pretrained():
        return RunFolder(PRETRAINED / Path(name.lower()).name)
    if name and folder.path.is_dir():
        raise UserError(f"{name} is not a run: it has no config.toml")
    nearby = [str(path.parent) for path in folder.path.parent.glob("*/config.toml")]
    raise unknown("planner or run", name, [*others, *pretrained(), *nearby])


def with_options(config: Config, options: Mapping[str, Any]) -> Config:
    """A run's config, as it plays with a planner's options: search keys, and `user.` keys."""
    changes = {"rule" if key == "search" else key: v for key, v in options.items() if key != "at"}
    try:
        return config.playing(changes)
    except SettingError as error:
        if error.key == "rule" and "search" in options:
            raise SettingError("search", str(error).replace("rule", "search", 1)) from None
        raise


def stored(
    name: str, folder: RunFolder, options: Mapping[str, Any], parts: Mapping[str, Any] | None = None
) -> Source:
    if odd := [key for key in parts or {} if key not in PART_KEYS]:
        raise unknown("part", odd[0], PART_KEYS)
    config = read_stored(folder.config, parts)
    trust.grant(options)
    with about(name):
        playing = with_options(config, options).require_all_apply()
        return Source(name, playing, folder.weights_at(options.get("at")), read_spaces(folder.path))


def require_plain(agent: Agent) -> None:
    """Commands play a fresh copy of an agent, which would lack any method that was replaced."""
    for name in ("act", "search", "plan", "choose", "represent", "dynamics", "predict"):
        if name in vars(agent) or getattr(type(agent), name) is not getattr(Agent, name):
            raise UserError(
                f"this agent has its own {name}(), which would not be used. To change how it "
                "plays, give it a planner: see search.planner in docs/extending.md"
            )


def in_memory(agent: Agent) -> Source:
    require_plain(agent)
    return Source(agent.name, agent.config, agent.weights, spaces_of(agent.task))


def _misfit(config: Config, task: Task, name: str) -> str:
    return (
        f"the weights of {name}, trained on {config.env}, do not fit {task.name}, which has "
        f"{task.actions} and observations of shape {task.observation_shape}"
    )


def fitted_policy(
    config: Config, task: Task, name: str, strict: bool = False
) -> tuple[SearchPolicy, Env | None]:
    """A run's policy for `task`, and its simulator. A Gymnasium task borrows the run's own,
    if that has one.

    `strict` compares `task` with the run's environment, for when there are no weights to tell yet.
    """
    is_known = not config.env.startswith(OBJECT) or config.env in config.origin.objects
    borrows = config.model == "simulator" and not task.simulator and is_known
    own = task_of(config) if borrows or strict else task
    if (own.actions, own.observation_shape) != (task.actions, task.observation_shape):
        raise UserError(_misfit(config, task, name))
    planned = own if borrows and own.simulator else task
    try:
        return make_policy(config, planned), planned.simulator
    except SettingError as error:
        if (
            error.key.startswith("search.")
            or error.key == "model"
            or is_users(config.part_name(error.key))
        ):
            raise
        raise UserError(f"{_misfit(config, task, name)}: {error}") from None


def _fitting(source: Source, network: Network, task: Task, ignored: re.Pattern[str]) -> Weights:
    require_same_keys(task, source.spaces, source.name)
    like = jax.eval_shape(network.init, jax.random.key(0))
    if not network.keeps_errors:
        ignored = re.compile(f"{ignored.pattern}|^moments/errors/")
    # These have the shape of an observation. Where they are not used, they must not bar a network
    # from a board of another size.
    is_free = source.config.network.reach and not network.observed.standardizes
    if is_free:
        like = like._replace(moments=like.moments._replace(mean=None, variance=None))
        ignored = re.compile(f"{ignored.pattern}|^moments/(mean|variance)")
    try:
        if isinstance(source.weights, Path):
            found = arrays.load(source.weights, like, ignored=ignored)
        else:
            found = arrays.fitted(arrays.named(source.weights), like, source.name, ignored)
    except arrays.Misfit as error:
        if error.detail.startswith("moments/errors/"):
            raise UserError(f"{source.name} was trained without search.fading") from None
        raise UserError(f"{_misfit(source.config, task, source.name)}: {error.detail}") from None
    if is_free:
        _, mean, variance, *_ = Moments.empty(network.observed.shape)
        found = found._replace(moments=found.moments._replace(mean=mean, variance=variance))
    return found


def _in_notebook(agent: Agent, position: Position, keys: tuple[int, int]) -> str:
    from muzero.reports.viewer.page import framed  # Only a notebook pays for this import.

    twin = Agent(agent.task, agent.policy, agent.weights, agent.env)
    twin.name, twin.config, (twin.seed, twin.draws) = agent.name, agent.config, keys
    return framed(twin, position)


def named_agent(
    name: str,
    config: Config,
    task: Task,
    policy: SearchPolicy,
    weights: Weights,
    env: Env | None = None,
) -> Agent:
    agent = Agent(task, policy, weights, env)
    agent.name, agent.config, agent.view = name, config, _in_notebook
    return agent


def make_agent(source: Source, task: Task) -> Agent:
    policy, simulator = fitted_policy(source.config, task, source.name)
    weights = _fitting(source, policy.network, task, _ONLY_FOR_TRAINING)
    return named_agent(source.name, source.config, task, policy, weights, simulator)


def initial_weights(source: Source, config: Config, task: Task, network: Network) -> Weights:
    """The weights of `source`, for a run of `config` to start from."""
    for key in _MEANINGS:
        if (was := getattr(source.config.network, key)) != getattr(config.network, key):
            warn(f"{source.name} was trained with network.{key} = {was!r}, so its outputs change")
    weights = _fitting(source, replace(plain(network), keeps_errors=False), task, _NOT_THE_NETWORK)
    # Two objects may have one name.
    is_same = config.env == source.config.env and not config.env.startswith(OBJECT)
    if not is_same and (old := weights.moments.rewards) is not None:
        # Another task may pay in another unit, so the old one lasts only until the first reward.
        unit = old.unit(source.config.network.largest_reward)
        rewards = RewardSizes(*np.array([1e-9, unit, 0], np.float32))
        weights = weights._replace(moments=weights.moments._replace(rewards=rewards))
    return weights
