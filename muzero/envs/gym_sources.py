"""Where Gymnasium environments come from. Each source makes as many as a run needs."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from muzero.core.errors import UserError, cause_of, unknown
from muzero.core.progress import warn

# (whether it should draw pictures) -> a new environment
Source = Callable[[bool], gymnasium.Env]


def registered(env_id: str, options: Mapping[str, Any]) -> Source:
    def make(pictures: bool) -> gymnasium.Env:
        drawing = {"render_mode": "rgb_array"} if pictures else {}
        try:
            return gymnasium.make(env_id, **{"disable_env_checker": True, **options, **drawing})
        except gymnasium.error.UnregisteredEnv:
            bare_id = env_id.split(":")[-1]
            raise unknown("Gymnasium environment", bare_id, gymnasium.registry) from None
        except Exception as error:
            raise UserError(f"cannot make gym:{env_id}: {cause_of(error)}") from error

    return make


def copies_of(env: gymnasium.Env, name: str) -> Source:
    """The object itself is never stepped or closed."""
    inner = env.unwrapped
    if isinstance(inner, gymnasium.utils.EzPickle) and not hasattr(inner, "__deepcopy__"):
        warn(
            f"copies of {name} are built anew from its constructor's arguments, and lose any later "
            "change to the unwrapped environment. To keep it, pass a function that makes one"
        )

    def make(pictures: bool) -> gymnasium.Env:
        try:
            return copy.deepcopy(env)
        except Exception as error:
            raise UserError(
                f"{name} cannot be copied ({cause_of(error)}). Pass a function that makes a new one"
            ) from error

    return make


def made_by(factory: Callable[[], Any], first: gymnasium.Env, name: str) -> Source:
    """`first` is what the factory has already returned once."""
    second = factory()
    if second.unwrapped is first.unwrapped:
        # Episodes that are played side by side must not share one environment.
        return copies_of(first, name)
    first.close()
    second.close()
    return lambda pictures: factory()
