"""From the name of an environment to the object."""

import copy
import functools
import importlib
from collections.abc import Callable
from typing import Any

import gymnasium

from muzero.core import trust
from muzero.core.env import Env
from muzero.core.errors import UserError, about, cause_of, unknown
from muzero.core.importing import import_from_working_directory, import_named
from muzero.core.settings import parse_options, parse_value
from muzero.core.types import Task
from muzero.envs.adapters import gym_sources
from muzero.envs.adapters.dmc import deepmind_control
from muzero.envs.adapters.gymnasium import GymTask
from muzero.envs.adapters.openspiel import env_of_game, is_openspiel, openspiel_env
from muzero.envs.adapters.pettingzoo import PettingZooTask, classic, is_pettingzoo
from muzero.envs.adapters.pgx import PgxEnv
from muzero.envs.builtin.catalog import BUILT_IN
from muzero.envs.check import check_env
from muzero.envs.datasets import Dataset
from muzero.envs.host.contract import HostEnv, own_task
from muzero.envs.jax_task import JaxTask

ENVIRONMENTS = {
    "cartpole": "CartPole-v1, in JAX. Options: start=wide, length, mass, force, velocities=false",
    "pendulum": "Pendulum-v1, in JAX",
    "tictactoe": "Tic-tac-toe",
    "connect-four": "Connect Four",
    "hex:size=5": "Hex, sizes 2 to 13, with swap=true as an option",
    "go:size=9,komi=7.5": "Go with area scoring, sizes 2 to 19",
    "othello": "Othello",
    "pig:goal=20": "Pig, the dice game. The goal is 100 unless given",
    "2048": "2048",
    "cube": "The 2×2×2 cube. With scramble=K it starts at most K moves from the goal",
    "slide:size=3": "The sliding puzzle, sizes 2 to 6. It takes scramble too",
    "sokoban:size=7,boxes=2": "Sokoban. Options: scramble, split=test, shortest=N, levels=FILE",
    "deepsea:size=20": "DeepSea, which only directed exploration solves",
    "dmc:NAME": "A DeepMind Control task, such as dmc:cheetah-run",
    "gym:ID": "Any Gymnasium environment, such as gym:FrozenLake-v1:is_slippery=false",
    "atari:NAME": "An Atari game with the usual preprocessing, such as atari:Pong",
    "openspiel:NAME": "An OpenSpiel game, such as openspiel:breakthrough:rows=6,columns=6",
    "pettingzoo:NAME": "A classic PettingZoo game, such as pettingzoo:connect_four_v3",
    "pgx:NAME": "A pgx game, such as pgx:othello",
    "py:MODULE:FACTORY": "Your own muzero.Env, or Gymnasium or PettingZoo environment",
}

# To Gymnasium, by the package that an environment comes from.
_CONVERTERS = {
    "gym": "shimmy.GymV26CompatibilityV0, or GymV21CompatibilityV0 if step() returns four values",
    "dm_env": "shimmy.DmControlCompatibilityV0, or the shimmy wrapper for its suite",
    "gymnax": "gymnax.wrappers.gym.GymnaxToGymWrapper",
    "jumanji": "jumanji.wrappers.JumanjiToGymWrapper",
}

# A name, a JAX or Gymnasium environment, or a function that makes one.
EnvSpec = str | Env | gymnasium.Env | Callable[[], Any]


def make_task(env: EnvSpec) -> Task:
    if not isinstance(env, str):
        return _from_object(env)
    trust.grant(env)
    kind, _, rest = (part.strip() for part in env.partition(":"))
    kind = kind.lower()
    if not kind:
        raise UserError(
            "name an environment, or a dataset to learn from: --set env=NAME, or data=DIR"
        )
    if kind == "data":
        return Dataset(rest).task()
    if kind == "dmc":
        return GymTask(f"dmc:{rest}", lambda pictures: deepmind_control(rest.lower(), pictures))
    if kind == "gym":
        if any(trust.code_in(env)):
            import_from_working_directory()
        return GymTask(f"gym:{rest}", gym_sources.registered(*_with_options(rest)))
    if kind == "atari":
        return GymTask(f"atari:{rest}", gym_sources.atari(*_with_options(rest)))
    if kind == "pettingzoo":
        game, options = _with_options(rest)
        return PettingZooTask(f"pettingzoo:{rest}", classic(game.lower(), options))
    if kind == "openspiel":
        return _openspiel(rest)
    if kind == "py":
        target, options = _with_options(rest)
        return _from_object(functools.partial(import_named(target), **options), f"py:{rest}")
    if "levels" in rest.lower():
        # The name of a file keeps its case, and the file may have changed since it was last read.
        return _built_in.__wrapped__(kind, rest)
    return _built_in(kind, rest.lower())


def _with_options(text: str) -> tuple[str, dict[str, Any]]:
    """ "mine:Maze-v0:size=3" -> ("mine:Maze-v0", {"size": 3})"""
    head, equals, tail = text.partition("=")
    name, colon, key = head.rpartition(":")
    if not (equals and colon):
        return text, {}
    options = parse_options(f"{key}={tail}", keep_case=True)
    return name.strip(), {k: None if v == "None" else parse_value(v) for k, v in options.items()}


def _from_object(given: Any, name: str = "") -> Task:
    is_factory = callable(given) and not isinstance(given, Env | HostEnv | gymnasium.Env)

    def make() -> Any:
        try:
            return given()
        except Exception as error:
            what = name or "the environment"
            raise UserError(f"cannot make {what}: {type(error).__name__}: {error}") from error

    env = make() if is_factory else given
    if type(env) is tuple and env:  # gymnax.make() gives the environment and its parameters.
        env = env[0] if type(env[0]).__module__.startswith("gymnax") else env
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise UserError("pass a single environment, not a vector. collect.envs says how many run")
    if is_pettingzoo(env):
        if not is_factory:
            raise UserError(
                "pass a function that makes the PettingZoo game, since copies of it fail"
            )
        return PettingZooTask(name or type(env.unwrapped).__name__, lambda pictures: make())
    if isinstance(env, gymnasium.Env):
        name = name or type(env.unwrapped).__name__
        if is_factory:
            return GymTask(name, gym_sources.made_by(make, env, name))
        return GymTask(name, gym_sources.copies_of(env, name))
    if is_openspiel(env):
        return JaxTask(name or env.get_type().short_name, env_of_game(env))
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    for package in sorted(packages & _CONVERTERS.keys()):
        raise UserError(f"this is an environment of {package}. Wrap it in {_CONVERTERS[package]}")
    if isinstance(env, HostEnv):
        return own_task(
            name or type(env).__name__,
            env,
            make if is_factory else functools.partial(copy.deepcopy, env),
        )
    check_env(env)
    return JaxTask(name or type(env).__name__, env)


# One object for each name, since compiled code is cached by the environment's identity.
@functools.cache
def _openspiel(rest: str) -> Task:
    game, options = _with_options(rest)
    # As in gym:MODULE:ID, a module may be named that registers the game.
    module, _, game = game.rpartition(":")
    if module:
        import_from_working_directory()
        try:
            importlib.import_module(module)
        except Exception as error:
            raise UserError(f"cannot import {module}: {cause_of(error)}") from error
    return JaxTask(f"openspiel:{rest}", openspiel_env(game.lower(), options))


@functools.cache
def _built_in(kind: str, rest: str) -> Task:
    name = f"{kind}:{rest}" if rest else kind
    if kind == "pgx":
        return JaxTask(name, PgxEnv(rest))
    if kind not in BUILT_IN:
        if not rest and "-v" in kind:
            raise UserError(f"unknown environment {kind!r}. A Gymnasium id needs the prefix gym:")
        raise unknown(
            "environment", kind, [*BUILT_IN, *(x for x in ENVIRONMENTS if x[-1].isupper())]
        )
    with about(name):
        return JaxTask(name, BUILT_IN[kind].parse(parse_options(rest)).make())


def make_env(name: str) -> Env:
    """The JAX simulator with this name."""
    if (simulator := make_task(name).simulator) is None:
        raise UserError(f"{name} is not a JAX environment")
    return simulator
