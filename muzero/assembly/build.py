"""From a config to the policy and the trainer that it describes. Every part is chosen here."""

import math
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.assembly import part_checks
from muzero.assembly.networks import make_network
from muzero.assembly.parts import Parts, blaming, task_of
from muzero.config.schema import Config
from muzero.core.actions import Box
from muzero.core.progress import warn
from muzero.core.settings import SettingError, is_users
from muzero.core.types import Env, Task, offers
from muzero.diagnosis.swapped import swapped
from muzero.dynamics.networked import Dynamics, LearnedDynamics, SimulatedDynamics
from muzero.dynamics.sampled import DEFAULT_SAMPLES
from muzero.envs.builtin.board import BoardGame
from muzero.envs.history import History
from muzero.evaluation.positions import read_games
from muzero.networks.alphago import AlphaGoNetwork
from muzero.networks.network import Network
from muzero.planners.policy import SearchPolicy
from muzero.planners.searcher import Searcher
from muzero.search import backup
from muzero.search.rules.rule import Rule
from muzero.search.solver import note_if_unbounded
from muzero.training import alphago
from muzero.training.acting.actors import PlayoutCap, SearchActor
from muzero.training.devices import Devices
from muzero.training.learner import Learner
from muzero.training.losses import Loss
from muzero.training.replay.ring import Record, Symmetries, blank_step
from muzero.training.stage import Stage
from muzero.training.targets.lookahead import Lookahead
from muzero.training.trainer import Trainer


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
        ("collect.processes", not task.simulator, "is for environments with no simulator"),
        ("learn.symmetries", discrete or not mirrored, "needs discrete actions"),
        ("network.learned_legality", discrete, "needs discrete actions"),
        ("alphago.enabled", discrete, "needs discrete actions"),
        ("search.rollout_weight", discrete, "needs discrete actions"),
    ):
        if attrgetter(key)(config) and not fits:
            raise SettingError(key, f"{key} {reason}, so it cannot be used on {task.name}")
    is_gaussian = isinstance(task.actions, Box) and config.network.box_policy == "gaussian"
    if config.learn.policy == "gradient" and not is_gaussian:
        raise SettingError(
            "learn.policy", "learn.policy = 'gradient' needs continuous actions and a Gaussian"
        )
    _check_chance(config, task)


def _check_chance(config: Config, task: Task) -> None:
    search, env = config.search, task.simulator
    is_real = not config.is_learned or search.truth != "none"
    is_random = config.model == "stochastic" or (is_real and env and not env.deterministic)
    for key, refused in (
        ("solver", search.solver and (is_random or not task.num_actions)),
        ("reuse", search.reuse and (is_random or not task.num_actions)),
        ("leaves", search.leaves > 1 and is_random),
    ):
        if refused:
            what = "chance nodes" if is_random else "drawn actions"
            raise SettingError(f"search.{key}", f"{key} cannot go with the {what} of {task.name}")


def _dynamics(config: Config, task: Task, network: Network, history: History) -> Dynamics:
    search, gamma = config.search, config.discount
    if config.is_learned:
        discount = gamma if task.num_players == 1 else -gamma
        return LearnedDynamics(network, discount, search.prior_temperature)
    if task.simulator is None:
        raise SettingError(
            "model",
            f"model = 'simulator' needs a JAX environment or an OpenSpiel game, not {task.name}",
        )
    env = history.wrap(task.simulator)
    if search.backend == "mctx" and not env.deterministic:
        warn(f"{task.name} is random, and the mctx backend keeps each move's first outcome")
    return SimulatedDynamics(network, env, gamma, search.prior_temperature, search.rollout_weight)


def _with_own_search(policy: SearchPolicy, parts: Parts) -> SearchPolicy:
    search = policy.settings
    if is_users(search.rule):
        rule = parts.make("search.rule", search.rule, search)
        policy = replace(policy, searcher=replace(policy.searcher, own_rule=rule))
        with blaming("search.rule", search.rule):
            part_checks.require_kind(rule, Rule, "a muzero.Rule")
            part_checks.try_rule(policy)
    chosen: Any = backup.BUILT_IN.get(search.backup)
    if chosen is None:
        chosen = parts.make("search.backup", search.backup, search)
        with blaming("search.backup", search.backup):
            part_checks.try_backup(policy, chosen)
    return replace(policy, searcher=replace(policy.searcher, backup=chosen))


def make_policy(
    config: Config, task: Task, truth: Env | None = None, parts: Parts | None = None
) -> SearchPolicy:
    """`truth` is the simulator that `search.truth` draws on, by default the task's."""
    parts, size = parts or Parts(config), config.network
    _check_fit(config, task)
    history = History(size.history, task.actions if size.history_actions else None)
    network = make_network(parts, task, history)
    if config.alphago.enabled:
        chosen: Any = {"snapshots": config.alphago.snapshots, "prior": config.search.prior}
        network = AlphaGoNetwork(**vars(network) | chosen)
    best = task.simulator.best_return if task.simulator else math.inf
    searcher = Searcher(config.search, network.distribution, size.value_limit, best_return=best)
    if config.search.solver:
        note_if_unbounded(task.name, best)
    policy = SearchPolicy(network, _dynamics(config, task, network, history), searcher, history)
    policy = _with_own_search(policy, parts)
    if config.search.truth == "none":
        return policy
    if (truth := truth or task.simulator) is None:
        raise SettingError("search.truth", f"truth needs a JAX environment, not {task.name}")
    return swapped(policy, truth, config.discount)


def plain(network: Network) -> Network:
    """The network that gradients change: for AlphaGo, one without the frozen policies."""
    return Network(**{name: getattr(network, name) for name in Network.__dataclass_fields__})


def _frames(config: Config, task: Task) -> int:
    """How many stored frames make up an observation. Only images are worth storing singly."""
    frames = config.network.history if task.image and not config.alphago.enabled else 1
    least = config.collect.envs * (config.targets.unroll + config.targets.n_step + frames)
    if config.replay.capacity < least:
        raise SettingError(
            "replay.capacity", f"with network.history, replay.capacity must be at least {least}"
        )
    return frames


def _stored_step(config: Config, task: Task, policy: SearchPolicy) -> Record:
    is_bytes = (task.image and task.image.is_whole) or isinstance(task.simulator, BoardGame)
    is_bytes = is_bytes and not isinstance(policy.history.actions, Box)
    shape, sampling = policy.network.inputs.shape, policy.searcher.sampling
    if _frames(config, task) > 1:
        shape = (*shape[:-1], 1)
    observation = jax.ShapeDtypeStruct(shape, np.uint8 if is_bytes else np.float32)
    step = blank_step(observation, task.actions, sampling.count if sampling else 0)
    if config.replay.reanalyse and (env := policy.dynamics.simulator):
        step = step._replace(state=jax.eval_shape(env.reset, jax.random.key(0)))
    return step._replace(priority=step.reward if config.replay.priority else None)


def _lookahead(config: Config, task: Task) -> Lookahead | None:
    if not config.targets.lookahead:
        return None
    # A policy that climbs needs no candidates to choose from, and one draw values it.
    samples = 1 if config.learn.policy == "gradient" else config.search.samples or DEFAULT_SAMPLES
    discount = config.discount if task.num_players == 1 else -config.discount
    return Lookahead(discount, config.targets.lookahead_temperature, samples)


def _with_own_learning(learner: Learner, parts: Parts) -> Learner:
    targets, terms = learner.targets, dict[str, Loss]()
    if is_users(targets.value):
        target = parts.make("targets.value", targets.value, targets)
        with blaming("targets.value", targets.value):
            part_checks.try_value_target(target, targets.n_step)
        learner = replace(learner, own_value_target=target)
    for name in learner.settings.losses:
        made = parts.make("learn.losses", name, learner.settings)
        with blaming("learn.losses", name):
            for term in part_checks.as_losses(made):
                if term.name in terms:
                    raise SettingError("learn.losses", f"two losses are called {term.name!r}")
                part_checks.try_loss(learner, term)
                terms[term.name] = term
    return replace(learner, own_losses=tuple(terms.values()))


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


def _search_stage(config: Config, policy: SearchPolicy, learner: Learner) -> Stage:
    def actor(simulations: int) -> SearchActor:
        search = config.search.model_copy(update={"simulations": simulations})
        acting = replace(policy, searcher=replace(policy.searcher, settings=search))
        return SearchActor(acting, config.collect, config.targets)

    full = actor(config.collect.simulations or config.search.simulations)
    if not (share := config.collect.quick_share):
        return Stage(full, learner)
    return Stage(
        PlayoutCap(full, actor(config.collect.quick_simulations), share), learner, thorough=full
    )


def make_trainer(config: Config, parts: Parts | None = None) -> Trainer:
    """Checks all that can be checked, and compiles nothing yet."""
    task, parts = task_of(config), parts or Parts(config)
    policy, env = make_policy(config, task, parts=parts), task.simulator
    symmetries = None
    if config.learn.symmetries and env is not None and offers(env, "symmetries"):
        symmetries = Symmetries(*env.symmetries())
    learner = Learner(
        plain(policy.network),
        config.learn,
        config.targets,
        config.replay,
        config.discount,
        Devices.for_run(config.devices),
        _stored_step(config, task, policy),
        symmetries,
        frames=_frames(config, task),
        lookahead=_lookahead(config, task),
    )
    learner = _with_own_learning(learner, parts)
    if config.alphago.enabled:
        stages = _alphago_stages(config, task, learner)
    else:
        stages = [_search_stage(config, policy, learner)]
    return Trainer(task, policy, stages, config.shortened, config.seed, config.steps)
