"""From the name of an environment to the object."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from muzero.core.errors import UserError, unknown
from muzero.core.settings import Settings, parse_options
from muzero.core.types import Env, Task
from muzero.envs.cartpole import CartPole, CartPoleWithoutVelocities
from muzero.envs.check import check_env
from muzero.envs.connect_four import ConnectFour
from muzero.envs.gym_task import GymTask
from muzero.envs.hex import Hex
from muzero.envs.jax_task import JaxTask
from muzero.envs.pendulum import Pendulum
from muzero.envs.pgx_env import PgxEnv
from muzero.envs.tictactoe import TicTacToe


class HexOptions(Settings):
    size: int = 5
    swap: bool = False


class CartPoleOptions(Settings):
    velocities: bool = True


def _cartpole(velocities: bool) -> Env:
    return CartPole() if velocities else CartPoleWithoutVelocities()


_BUILT_IN: dict[str, tuple[Callable[..., Env], type[Settings]]] = {
    "cartpole": (_cartpole, CartPoleOptions),
    "pendulum": (Pendulum, Settings),
    "tictactoe": (TicTacToe, Settings),
    "connect-four": (ConnectFour, Settings),
    "hex": (Hex, HexOptions),
}
ENVIRONMENTS = {
    "cartpole": "CartPole-v1, in JAX. With velocities=false, both are hidden",
    "pendulum": "Pendulum-v1, in JAX",
    "tictactoe": "Tic-tac-toe",
    "connect-four": "Connect Four",
    "hex:size=5": "Hex, sizes 2 to 13, with swap=true as an option",
    "gym:ID": "Any Gymnasium environment, such as gym:Acrobot-v1",
    "pgx:NAME": "A pgx game with perfect information, such as pgx:othello",
    "py:MODULE:FACTORY": "Your own muzero.Env",
}


def make_task(env: str | Env) -> Task:
    if not isinstance(env, str):
        check_env(env)
        return JaxTask(type(env).__name__, env)
    kind, _, rest = (part.strip() for part in env.partition(":"))
    kind = kind.lower()
    if kind == "gym":
        _import_from_working_directory()
        return GymTask(rest)
    if kind == "py":
        return JaxTask(f"py:{rest}", _users_env(rest))
    return _built_in(kind, rest.lower())


# One object for each name, since compiled code is cached by the environment's identity.
@functools.cache
def _built_in(kind: str, rest: str) -> Task:
    name = f"{kind}:{rest}" if rest else kind
    if kind == "pgx":
        return JaxTask(name, PgxEnv(rest))
    if kind not in _BUILT_IN:
        if not rest and "-v" in kind:
            raise UserError(f"unknown environment {kind!r}. A Gymnasium id needs the prefix gym:")
        raise unknown("environment", kind, [*_BUILT_IN, "gym:ID", "pgx:NAME", "py:MODULE:FACTORY"])
    make, options = _BUILT_IN[kind]
    try:
        return JaxTask(name, make(**options.parse(parse_options(rest)).model_dump()))
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def _import_from_working_directory() -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def import_named(target: str) -> Any:
    """The object that `MODULE:NAME` names."""
    module_name, _, name = target.partition(":")
    if not (module_name and name):
        raise UserError(f"expected py:MODULE:FACTORY, got py:{target}")
    _import_from_working_directory()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise UserError(f"cannot import py:{target}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise unknown(f"name in {module_name}", name, dir(module))
    return getattr(module, name)


def _users_env(target: str) -> Env:
    factory = import_named(target)
    try:
        env = factory()
    except Exception as error:
        raise UserError(f"cannot make py:{target}: {type(error).__name__}: {error}") from error
    check_env(env)
    return env


def make_env(name: str) -> Env:
    """The JAX simulator with this name."""
    if (simulator := make_task(name).simulator) is None:
        raise UserError(f"{name} is not a JAX environment")
    return simulator
