"""From a config to the policy that it describes: a network, its dynamics and a planner."""

import math
from dataclasses import replace
from operator import attrgetter
from typing import Any

from muzero.assembly import part_checks, players
from muzero.assembly.networks import make_network
from muzero.assembly.parts import Parts
from muzero.config.schema import Config
from muzero.core import turns
from muzero.core.env import Env
from muzero.core.errors import SettingError, UserError
from muzero.core.settings import is_users
from muzero.core.types import Task
from muzero.dynamics.networked import Dynamics, LearnedDynamics, SimulatedDynamics
from muzero.dynamics.paired import PairedDynamics
from muzero.envs.datasets import PREFIX
from muzero.envs.history import History
from muzero.envs.host.contract import HostTask
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.simulators import require_worlds, to_plan_on
from muzero.envs.survey import survey_of
from muzero.networks.alphago import AlphaGoNetwork
from muzero.networks.network import Network
from muzero.planners.astar import AStar, require_plain_task
from muzero.planners.mppi import Mppi, require_one_player
from muzero.planners.policy import SearchPolicy
from muzero.planners.searcher import Searcher
from muzero.planners.settings import SearchSettings
from muzero.planners.worlds import Worlds
from muzero.search import backup
from muzero.search.rules.rule import Rule
from muzero.search.solver import note_if_unbounded


def _check_search(config: Config, search: SearchSettings, task: Task, env: Env | None) -> None:
    """Refuse a search that does not suit the task."""
    if search.reuse and not task.simulator:
        raise SettingError(
            "search.reuse", f"reuse needs states that last, unlike those of {task.name}"
        )
    if search.rollout_weight and not task.num_actions:
        raise SettingError(
            "search.rollout_weight", f"rollouts need discrete actions, unlike {task.name}"
        )
    is_real = not config.is_learned or search.truth != "none"
    is_random = config.model == "stochastic" or bool(is_real and env and not env.deterministic)
    if search.planner == "astar" and search.rule != "none":
        is_logged = task.name.startswith(PREFIX)
        require_plain_task(task, is_random or (not is_logged and survey_of(task).copying.is_random))
    if search.planner == "mppi" and search.rule != "none":
        require_one_player(task)
    for key, refused in (
        ("solver", search.solver and (is_random or not task.num_actions)),
        ("reuse", search.reuse and (is_random or not task.num_actions)),
        ("graph", search.graph and (is_random or not task.num_actions)),
        ("leaves", search.leaves > 1 and is_random),
    ):
        if refused:
            what = "chance nodes" if is_random else "drawn actions"
            raise SettingError(f"search.{key}", f"{key} cannot go with the {what} of {task.name}")


def _dynamics(config: Config, task: Task, env: Any, network: Network, history: History) -> Dynamics:
    search, gamma, clips = config.search, config.discount, config.targets.clip_rewards
    if config.is_learned or env is None:
        discount = turns.assumed(gamma, task.num_players)
        learned = LearnedDynamics(network, discount, search.prior_temperature)
        if env is None:
            return learned
        return PairedDynamics(learned, history.wrap(env), search.truth, gamma, clips)
    env = history.wrap(env)
    keeps_first = (search.planner, search.backend) == ("mcts", "mctx") and not env.deterministic
    if keeps_first:
        raise SettingError(
            "search.backend",
            f"{task.name} is random, and the mctx backend would take each move's first outcome for "
            "certain. Use backend = 'native'",
        )
    return SimulatedDynamics(
        network, env, gamma, search.prior_temperature, search.rollout_weight, clips
    )


def _with_own_search(policy: SearchPolicy, parts: Parts) -> SearchPolicy:
    search = policy.settings
    if search.solver:
        note_if_unbounded(parts.config.env, policy.searcher.best_return)
    if search.graph:
        if (identity := policy.dynamics.identity) is None:
            raise SettingError(
                "search.graph",
                "graph search must compare states, and those of this learned model are never "
                "equal. Use network.layout = 'binary', a model with key(), or the simulator",
            )
        policy = replace(policy, searcher=replace(policy.searcher, identity=identity))
    if is_users(search.rule):
        rule = parts.make("search.rule", search, Rule)
        policy = replace(policy, searcher=replace(policy.searcher, own_rule=rule))
        with parts.blaming("search.rule"):
            part_checks.try_rule(policy)
    chosen: Any = backup.BUILT_IN.get(search.backup)
    if chosen is None:
        chosen = parts.make("search.backup", search)
        with parts.blaming("search.backup"):
            part_checks.try_backup(policy, chosen)
    return replace(policy, searcher=replace(policy.searcher, backup=chosen))


def _with_planner(policy: SearchPolicy, parts: Parts) -> SearchPolicy:
    search = policy.settings
    if parts.config.in_worlds:
        env = policy.dynamics.simulator
        depth = search.max_depth or (env.max_steps if env else 0)
        return replace(policy, planner=Worlds(env, search.rollouts, search.step, depth))
    is_alone = search.rule == "none"
    if is_alone or search.planner == "mcts":
        return _with_own_search(policy, parts)
    if search.planner == "mppi":
        longest = search.horizon or search.max_depth or Mppi.longest
        planner = Mppi(search.horizon, search.iterations, search.temperature, longest)
        env = policy.dynamics.simulator
        is_random = bool(policy.network.chance or (env and not env.deterministic))
        planner.require_budget(search.simulations, is_random)
        return replace(policy, planner=planner)
    if search.planner == "astar":
        return replace(policy, planner=AStar(search.weight))
    policy = replace(policy, planner=parts.make("search.planner", search, name=search.planner))
    with parts.blaming("search.planner", search.planner):
        part_checks.try_planner(policy)
    return policy


def for_training(policy: SearchPolicy, parts: Parts, task: Task) -> SearchPolicy:
    """With `collect.planner` in place of the planner that it plays by."""
    config = parts.config
    if not (name := config.collect.planner):
        return policy
    acting = replace(policy, planner=None).with_settings(planner=name)
    _check_search(config, acting.settings, task, policy.dynamics.simulator)
    return _with_planner(acting, parts)


def _for_worlds(config: Config, task: Task) -> Env | None:
    if not config.search.rollouts:
        return None
    if config.network.history > 1 or config.network.history_actions:
        raise SettingError(
            "search.rollouts", "a drawn world has no past, so rollouts cannot go with a history"
        )
    require_worlds(task)
    return task.simulator


def _simulator(config: Config, task: Task) -> Env | None:
    """The one that the planner steps through, if it does."""
    if config.in_worlds:
        return _for_worlds(config, task)
    if config.is_learned and config.search.truth == "none":
        return None
    try:
        search, planners = config.search, (config.search.planner, config.collect.planner)
        is_certain = "astar" in planners or search.graph or search.solver or search.leaves > 1
        return to_plan_on(task, config.is_learned or config.search.oracle, doubts=not is_certain)
    except UserError as error:
        key = "search.truth" if config.is_learned else "model"
        raise SettingError(
            key, f"{key} = {attrgetter(key)(config)!r} needs a simulator, and {error}"
        ) from None


def require_turn_shown(config: Config, task: Task) -> None:
    if isinstance(task, HostTask) and task.shows_turn and not config.network.show_turn:
        raise SettingError(
            "network.show_turn",
            f"both players of {task.name} get the same observation, so it may not show whose turn "
            "it is. Set network.show_turn=true",
        )


def _as_shown(config: Config, task: Task) -> Task:
    """The task with the observations that the network gets."""
    if not (isinstance(task, HostTask) and task.shows_turn) or config.network.show_turn:
        return task
    if not config.is_learned or config.search.truth != "none":
        require_turn_shown(config, task)
    return task.without_turn


def make_policy(config: Config, task: Task, parts: Parts | None = None) -> SearchPolicy:
    parts, size = parts or Parts(config), config.network
    players.require_fit(config, task)
    env = _simulator(config, task)
    _check_search(config, config.search, task, env)
    seen = _as_shown(config, task)
    less_turn = () if seen is task else seen.observation_shape
    history = History(size.history, task.actions if size.history_actions else None, less_turn)
    network = make_network(parts, seen, history)
    if config.alphago.enabled:
        chosen: Any = {"snapshots": config.alphago.snapshots, "prior": config.search.prior}
        network = AlphaGoNetwork(**vars(network) | chosen)
    best = task.simulator.best_return if task.simulator else math.inf
    searcher = Searcher(config.search, network.distribution, size.value_limit, best_return=best)
    dynamics = _dynamics(config, task, env, network, history)
    copies = env if isinstance(env, CopiedEnv) else None
    return _with_planner(SearchPolicy(dynamics, searcher, history, copies=copies), parts)


def plain(network: Network) -> Network:
    """The network that gradients change: for AlphaGo, one without the frozen policies."""
    return Network(**{name: getattr(network, name) for name in Network.__dataclass_fields__})
