"""From a config to the learner that it describes."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import optax

from muzero.assembly import part_checks
from muzero.assembly.parts import Parts
from muzero.assembly.policy import plain
from muzero.config.schema import Config
from muzero.core import turns
from muzero.core.actions import Box
from muzero.core.env import offers
from muzero.core.errors import SettingError
from muzero.core.settings import is_users
from muzero.core.types import Task
from muzero.dynamics.sampled import DEFAULT_SAMPLES
from muzero.envs.builtin.board import BoardGame
from muzero.planners.policy import SearchPolicy
from muzero.training.devices import Devices
from muzero.training.equilibrium import Critic, EquilibriumLearner
from muzero.training.learner import Learner
from muzero.training.losses import Loss
from muzero.training.optimizer import Optimizer, clipped
from muzero.training.replay.ring import Record, Symmetries, blank_step
from muzero.training.settings.learn import LearnSettings
from muzero.training.settings.replay import ReplaySettings
from muzero.training.targets.bonus import Bonus, Counts
from muzero.training.targets.lookahead import GradientTargets, Lookahead, LookaheadTargets
from muzero.training.targets.maker import SearchTargets, TargetMaker
from muzero.training.targets.near_data import NearData
from muzero.training.targets.network import TargetNetwork


def _frames(config: Config, task: Task) -> int:
    """How many stored frames make up an observation. Only images are worth storing singly."""
    frames = config.network.history if task.image and not config.alphago.enabled else 1
    if config.in_worlds:
        return 1
    least = config.collect.envs * (
        config.targets.unroll * config.is_learned + config.targets.n_step + frames
    )
    if config.replay.capacity < least:
        raise SettingError(
            "replay.capacity", f"with network.history, replay.capacity must be at least {least}"
        )
    return frames


def _stored_step(config: Config, task: Task, policy: SearchPolicy) -> Record:
    is_bytes = (task.image and task.image.is_whole) or isinstance(task.simulator, BoardGame)
    is_bytes = is_bytes and not isinstance(policy.history.actions, Box)
    shape, sampling = policy.network.observed.shape, policy.searcher.sampling
    if _frames(config, task) > 1:
        shape = (*shape[:-1], 1)
    observation = jax.ShapeDtypeStruct(shape, np.uint8 if is_bytes else np.float32)
    step = blank_step(
        observation, task.actions, sampling.count if sampling else 0, turns.seats(task)
    )
    if task.hidden_information:
        others = (task.num_players - 1, *task.observation_shape)
        step = step._replace(others=jax.ShapeDtypeStruct(others, np.float32))
    if config.replay.reanalyse and policy.copies:
        raise SettingError(
            "replay.reanalyse",
            f"replay.reanalyse needs states that can be stored, unlike those of {task.name}",
        )
    if config.replay.reanalyse and (env := policy.dynamics.simulator):
        step = step._replace(state=jax.eval_shape(env.reset, jax.random.key(0)))
    return step._replace(priority=step.reward if config.replay.priority else None)


def _maker(parts: Parts, discount: float) -> TargetMaker:
    config, targets = parts.config, parts.config.targets
    if targets.maker:
        return parts.make("targets.maker", targets, TargetMaker)
    by_search, climbs = targets.bootstrap == "search", config.learn.policy == "gradient"
    if not (share := targets.lookahead):
        stops = config.collect.explores
        return SearchTargets(("policy", "value") if by_search or stops else ("policy",))
    reads = ("value",) * (by_search and share < 1)
    if targets.cloning:
        return NearData(discount, share, targets.cloning, reads)
    if climbs:
        # A policy that climbs needs no candidates to choose from, and one draw values it.
        entropy = config.learn.entropy_weight
        return GradientTargets(Lookahead(discount, 1.0, 1), share, reads, entropy_weight=entropy)
    samples = config.search.samples or DEFAULT_SAMPLES
    return LookaheadTargets(
        Lookahead(discount, targets.lookahead_temperature, samples), share, reads
    )


def _own_optimizer(parts: Parts, settings: LearnSettings) -> Optimizer:
    offered: Any = settings.model_dump(include={"learning_rate", "weight_decay"})
    made = parts.make("learn.optimizer", settings, optax.GradientTransformation, **offered)
    return clipped(settings, made)


def _with_own_learning(learner: Learner, parts: Parts) -> Learner:
    targets, terms = learner.targets, dict[str, Loss]()
    if is_users(targets.value):
        target = parts.make("targets.value", targets)
        with parts.blaming("targets.value"):
            part_checks.try_value_target(target, targets.n_step)
        learner = replace(learner, own_value_target=target)
    if targets.maker:
        with parts.blaming("targets.maker"):
            part_checks.try_maker(learner)
    if targets.bonus == "counts":
        learner = replace(learner, bonus=Counts())
    elif targets.bonus:
        learner = replace(learner, bonus=parts.make("targets.bonus", targets, Bonus))
        with parts.blaming("targets.bonus"):
            part_checks.try_bonus(learner)
    if is_users(learner.settings.optimizer):
        learner = replace(learner, make_optimizer=cache(partial(_own_optimizer, parts)))
        with parts.blaming("learn.optimizer"):
            part_checks.try_optimizer(learner)
    for name in learner.settings.losses:
        made = parts.make("learn.losses", learner.settings, name=name)
        with parts.blaming("learn.losses", name):
            for term in part_checks.as_losses(made):
                if term.name in terms:
                    raise SettingError("learn.losses", f"two losses are called {term.name!r}")
                part_checks.try_loss(learner, term)
                terms[term.name] = term
    return replace(learner, own_losses=tuple(terms.values()))


def _in_worlds(learner: Learner, config: Config, task: Task) -> Learner:
    size, steps = config.network, config.collect.envs * config.shortened.steps
    fields: Any = vars(learner) | {"replay": ReplaySettings(capacity=steps, warmup=0)}
    critic = Critic(size.width, size.blocks, (task.num_actions, task.num_players))
    return EquilibriumLearner(
        **fields, pull=config.equilibrium, critic=critic, iterations=config.steps // steps
    )


def make_learner(parts: Parts, task: Task, policy: SearchPolicy) -> Learner:
    config, env, network = parts.config, task.simulator, plain(policy.network)
    symmetries = None
    if config.learn.symmetries and env is not None and offers(env, "symmetries"):
        if config.network.history_actions or not task.num_actions:
            raise SettingError(
                "learn.symmetries",
                "learn.symmetries needs discrete actions, and no network.history_actions",
            )
        symmetries = Symmetries(*env.symmetries())
    discount = turns.assumed(config.discount, task.num_players)
    maker = _maker(parts, discount)
    learner = Learner(
        network,
        config.learn,
        config.targets,
        config.replay,
        discount,
        Devices.for_run(config.devices),
        _stored_step(config, task, policy),
        symmetries,
        _frames(config, task),
        maker,
        TargetNetwork(config.learn.target_rate, maker.lags),
        sequence=config.learn.sequence if network.recall else 1,
        stride=config.shortened.steps if network.recall else 1,
    )
    return _with_own_learning(
        _in_worlds(learner, config, task) if config.in_worlds else learner, parts
    )
