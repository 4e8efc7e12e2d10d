"""From a config to the parts that it describes."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from muzero.core.errors import require_memory, unknown
from muzero.core.settings import SettingError
from muzero.core.types import Env, Image, Position, Task, offers
from muzero.diagnosis.swapped import Swapped
from muzero.envs.board import BoardGame
from muzero.envs.hex import Hex
from muzero.envs.history import History
from muzero.evaluation.positions import read_games
from muzero.networks.encoding import BoardEncoding
from muzero.networks.network import Network, built_in_torso
from muzero.planners.policy import Policy
from muzero.planners.settings import SearchSettings
from muzero.runs.config import Config
from muzero.runs.env_names import import_named, make_task
from muzero.search.rule import Rule
from muzero.training import alphago
from muzero.training.actors import SearchActor
from muzero.training.devices import Devices
from muzero.training.learner import Learner
from muzero.training.replay import Symmetries
from muzero.training.stage import Stage
from muzero.training.trainer import Trainer

_TORSOS = ("mlp", "resnet", "conv", "auto")
_MOST_CELLS = 400


def _torso(name: str, task: Task, shape: tuple[int, ...]) -> tuple[Any, Image | None]:
    """The factory, and the image that the `conv` torso reads in its place. `shape` is a frame's."""
    kind, _, target = name.strip().partition(":")
    kind = kind.lower()
    if kind == "py":
        return import_named(target), None
    if kind not in _TORSOS or target:
        raise SettingError(
            "network.torso", str(unknown("torso", name, [*_TORSOS, "py:MODULE:FACTORY"]))
        )
    if kind == "resnet" and len(shape) < 2:
        raise SettingError(
            "network.torso",
            f"the resnet torso needs a grid, and on {task.name} it would get inputs of "
            f"shape {shape}",
        )
    if kind == "conv" and task.image is None:
        raise SettingError(
            "network.torso",
            f"the conv torso needs images of bytes, which {task.name} does not give",
        )
    return built_in_torso, task.image if kind in ("conv", "auto") else None


def _layout(config: Config, frame: tuple[int, ...]) -> str:
    size, cells = config.network, math.prod(frame[:2])
    if size.layout == "vector":
        return "vector"
    if config.model != "learned":
        obstacle = "needs model = 'learned'"
    elif size.torso.strip().lower() != "mlp":
        obstacle = "takes no torso"
    elif len(frame) < 2 or cells > _MOST_CELLS:
        obstacle = f"needs a board of at most {_MOST_CELLS} cells, not inputs of shape {frame}"
    else:
        matrix = 4 * cells**2 * size.cell_size * size.channels
        require_memory(4 * matrix, "the grid layout", "network.cell_size or network.channels")
        return "grid"
    if size.layout == "grid":
        raise SettingError("network.layout", f"network.layout = 'grid' {obstacle}")
    return "vector"


def _try_out(key: str, what: str, function: Callable[[Any], Any]) -> None:
    """Trace a user's own code, so that its faults are reported before anything starts."""
    try:
        jax.eval_shape(function, jax.random.key(0))
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise SettingError(key, f"{what} fails ({cause})") from error


def _search_once(policy: Policy, key: Any) -> Any:
    if not isinstance(rule := policy.rule, Rule):
        raise TypeError(f"expected a muzero.Rule, got {rule!r:.60}")
    weights, network = policy.network.init(key), policy.network
    state = policy.simulator.reset(key) if policy.simulator else None
    one = Position(
        state, jnp.zeros(network.observation_shape), jnp.ones(network.actions.listed, bool)
    )
    leaf = policy.leaf(weights, jax.tree.map(lambda x: jnp.asarray(x)[None], one))
    return policy.search(weights, key, policy.root(key, leaf))[0]


def with_search(
    policy: Policy, search: SearchSettings, task: Task, env: Env | None = None
) -> Policy:
    """`policy`, searching as `search` says. `env` is the simulator that `search.truth` draws on."""
    if search.rollout_weight and not task.num_actions:
        raise SettingError(
            "search.rollout_weight",
            f"policy rollouts need discrete actions, and {task.name} has {task.actions}",
        )
    make_rule = import_named(search.rule[3:]) if search.rule.startswith("py:") else None
    policy = replace(policy, settings=search, make_rule=make_rule)
    if make_rule:
        _try_out("search.rule", f"the rule {search.rule}", partial(_search_once, policy))
    if search.truth == "none":
        return policy
    if env is None:
        raise SettingError("search.truth", f"truth needs a JAX environment, not {task.name}")
    return Swapped.of(policy, env)


def _check_fit(config: Config, task: Task) -> None:
    """Refuse the switches that this task has no use for."""
    is_game, discrete = task.num_players == 2, task.num_actions > 0
    mirrored = config.learn.symmetries and task.simulator and offers(task.simulator, "symmetries")
    for key, fits, reason in (
        (
            "network.history_actions",
            not is_game,
            "is for one player: `act` is not told the opponent's moves",
        ),
        ("network.history_actions", not mirrored, "cannot be mirrored by learn.symmetries"),
        ("learn.symmetries", discrete or not mirrored, "needs discrete actions"),
        ("alphago.enabled", discrete, "needs discrete actions"),
    ):
        if attrgetter(key)(config) and not fits:
            raise SettingError(key, f"{key} {reason}, so it cannot be used on {task.name}")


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
    _check_fit(config, task)
    history = History(settings.history, task.actions if settings.history_actions else None)
    shape, simulator = history.shape(task.observation_shape), None
    if not learned:
        if task.simulator is None:
            raise SettingError(
                "model", f"model = 'simulator' needs a JAX environment, not {task.name}"
            )
        simulator = history.wrap(task.simulator)
    frame = shape[: len(shape) - history.is_kept]
    make_torso, image = _torso(settings.torso, task, frame)
    settings = settings.model_copy(update={"layout": _layout(config, frame)})
    network = Network(
        settings,
        shape,
        task.actions,
        has_dynamics=learned,
        make_torso=make_torso,
        encoding=_encoding(settings.encoding, task),
        keeps_snapshots=config.alphago.snapshots * config.alphago.enabled,
        has_decoder=learned and config.learn.reconstruction_weight > 0,
        prefix_steps=config.targets.unroll * settings.value_prefix,
        image=image,
        flips_sides=task.num_players == 2 and settings.encoding in ("native", "mover"),
    )
    if network.make_torso is not built_in_torso:
        _try_out("network.torso", f"the torso {settings.torso}", network.init)
    discount = config.discount if task.num_players == 1 else -config.discount
    policy = Policy(network, config.search, discount, simulator, history=history)
    return with_search(policy, config.search, task)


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
        policy.network,
        config.learn,
        config.targets,
        config.replay,
        config.discount,
        devices,
        symmetries,
    )
    if config.alphago.enabled:
        stages = _alphago_stages(config, task, learner)
    else:
        stages = [
            Stage(
                SearchActor(replace(policy, explore=True), config.collect, config.targets), learner
            )
        ]
    return Trainer(task, policy, stages, config.shortened, config.seed, config.steps)
