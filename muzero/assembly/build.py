"""From a config to the trainer that it describes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.assembly.learner import make_learner
from muzero.assembly.parts import Parts, of_kind, task_of
from muzero.assembly.policy import for_training, make_policy
from muzero.config.schema import Config
from muzero.core.errors import SettingError, UserError
from muzero.core.settings import is_users
from muzero.core.types import Task, Trajectory
from muzero.envs.adapters.tabulated import quickest
from muzero.envs.datasets import Dataset
from muzero.envs.host.cloned import ClonedEnv
from muzero.evaluation.positions import read_games
from muzero.planners.policy import SearchPolicy
from muzero.recipes import alphago
from muzero.training.acting.actors import EVALUATION, Actor, PlanActor, PlayoutCap, SearchActor
from muzero.training.acting.collect import Collector, JaxCollector
from muzero.training.acting.host import HostCollector
from muzero.training.acting.parts import Seats, Starts
from muzero.training.acting.recorded import Log, Logs, RecordedCollector
from muzero.training.equilibrium import MixedActor
from muzero.training.learner import Learner
from muzero.training.settings.collect import CollectSettings
from muzero.training.trainer import Trainer

MakeLog = Callable[[str, Trajectory], Log]


def _alphago(config: Config, learner: Learner, task: Task, **run: Any) -> Trainer:
    env, settings = task.simulator, config.alphago
    if env is None or env.num_players != 2 or not env.num_actions:
        raise SettingError(
            "alphago.enabled", f"AlphaGo's pipeline needs a two-player game, not {task.name}"
        )
    if settings.games:
        expert = alphago.recorded_expert(read_games(Path(settings.games).expanduser(), task))
    else:
        expert = alphago.uct_expert(env, settings.expert_simulations, config.collect)
    longest = min(env.max_steps, config.targets.n_step)
    return alphago.AlphaGo(settings, expert, learner, longest, task=task, **run)


def _self_play(config: Config, policy: SearchPolicy, learner: Learner) -> tuple[Actor, Actor]:
    """The actor that plays, and one that always searches in full."""
    reads, collect = learner.maker.reads, config.collect
    if config.is_offline:
        # The actor then only evaluates and reanalyses, so it explores in no way.
        collect = CollectSettings(simulations=collect.simulations)

    def actor(simulations: int) -> Actor:
        acting = policy.with_settings(simulations=simulations) if simulations else policy
        if policy.planner:
            return PlanActor(acting, collect, learner.step.policy.shape[0])
        return SearchActor(acting, collect, config.targets, reads)

    played = full = actor(collect.simulations)
    if collect.quick_share:
        played = PlayoutCap(full, actor(collect.quick_simulations), collect.quick_share)
    return played, full


def _trace(collector: Collector, learner: Learner) -> None:
    def once(key: Any) -> None:
        episodes = collector.start(key)
        later, _ = collector.collect(learner.init(key).weights, episodes, key, EVALUATION)
        if jax.tree.map(np.shape, later) != jax.tree.map(np.shape, episodes):
            raise UserError("update() must keep the shapes that init() gave")

    jax.eval_shape(once, np.zeros(2, np.uint32))


def _player(
    parts: Parts, task: Task, policy: SearchPolicy, actor: Actor, learner: Learner
) -> Collector:
    collect = parts.config.shortened
    rest = (actor, collect, learner.devices)
    if task.simulator is not None:
        env, keeps_states = quickest(task.simulator), learner.step.state is not None
        given = (policy.history.wrap(env), isinstance(env, ClonedEnv), keeps_states)
        make = partial(JaxCollector, *given, policy.network, *rest)
        if collect.seats and task.num_players == 1:
            raise SettingError("collect.seats", f"collect.seats needs a game, not {task.name}")
        own = {}
        for name, kind in (("starts", Starts), ("seats", Seats)):
            if getattr(collect, name):
                own[name] = parts.make(f"collect.{name}", collect, kind)
                with parts.blaming(f"collect.{name}"):
                    _trace(make(**{name: own[name]}), learner)
        return make(**own)
    if jax.process_count() > 1:
        raise UserError("a run across several processes needs a JAX environment")
    return HostCollector(task, policy, *rest)


def _from_dataset(name: str, task: Task, make_log: MakeLog) -> Logs:
    (dataset := Dataset(name)).require_fit(task)
    logs = [
        make_log(f"episode {number} of the dataset {name}", episode)
        for number, episode in enumerate(dataset.trajectories())
    ]
    return lambda random: logs


def _from_source(parts: Parts, make_log: MakeLog) -> Logs:
    key, settings = "collect.source", parts.config.collect
    source = parts.make(key, settings)

    def draw(random: np.random.Generator) -> list[Log]:
        with parts.blaming(key):
            drawn = of_kind(source(random), Trajectory)
            return [make_log(f"an episode of {settings.source}", drawn)]

    return draw


def _recorded(
    parts: Parts, task: Task, policy: SearchPolicy, actor: Actor, learner: Learner
) -> Collector:
    config = parts.config
    if learner.step.state is not None or policy.copies:
        raise SettingError(
            "model", "recorded episodes hold no states of a simulator to search from"
        )
    make_log = partial(Log, task=task, history=policy.history, learner=learner)
    logs = (
        _from_dataset(config.data, task, make_log) if config.data else _from_source(parts, make_log)
    )
    return RecordedCollector(
        logs, _player(parts, task, policy, actor, learner), config.shortened, learner
    )


def doubts(parts: Parts, trainer: Trainer) -> Iterator[str]:
    """What a user's own parts were given and cannot use."""
    config = parts.config
    for name in sorted(parts.unused):
        yield f"no part takes user.{name}. It is stored with the run, and changes nothing"
    own = [key for key in ("search.planner", "search.rule") if is_users(config.part_name(key))]
    if own and "policy" not in trainer.learner.maker.reads:
        reason = "targets.maker" if config.targets.maker else "targets.lookahead"
        yield f"{own[0]} chooses the moves, but its policy is not learned, because of {reason}"


def make_trainer(config: Config, parts: Parts | None = None) -> Trainer:
    """Checks all that can be checked, and compiles nothing yet."""
    task, parts = task_of(config), parts or Parts(config)
    policy = make_policy(config, task, parts=parts)
    learner = make_learner(parts, task, policy)
    if config.is_offline:
        collector = partial(_recorded, parts, task, policy)
    else:
        collector = partial(_player, parts, task, policy)
    run: Any = {"task": task, "policy": policy, "make_collector": collector}
    run |= {"collect": config.shortened, "seed": config.seed, "steps": config.steps}
    if config.alphago.enabled:
        return _alphago(config, learner, **run)
    if config.in_worlds:
        mixed = MixedActor(policy.network, config.equilibrium.exploration)
        return Trainer(actor=mixed, learner=learner, **run)
    actor, full = _self_play(config, for_training(policy, parts, task), learner)
    return Trainer(
        actor=actor, learner=learner, reanalyser=full if learner.maker.reads else None, **run
    )
