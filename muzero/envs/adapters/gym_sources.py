"""Where Gymnasium environments come from. Each source makes as many as a run needs."""

import importlib
import importlib.metadata
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, cast

import gymnasium

from muzero.core.errors import UserError, cause_of, require_extra, unknown
from muzero.envs.host.copying import exact_copy

# (whether it should draw pictures) -> a new environment
Source = Callable[[bool], gymnasium.Env]


# Packages that register their environments when they are imported.
_REGISTERING = (
    "ale_py",
    "minigrid",
    "miniworld",
    "popgym",
    "highway_env",
    "gymnasium_robotics",
    "panda_gym",
    "shimmy",
)
LIFE_LOST = "muzero.life_lost"
_ATARI_OPTIONS = ("noop_max", "frame_skip", "screen_size", "terminal_on_life_loss", "grayscale_obs")


def _find(env_id: str) -> None:
    """Import installed packages until one of them has registered this id."""
    own = env_id.partition("/")[0].replace("-", "_")
    plugins = [entry.module for entry in importlib.metadata.entry_points(group="gymnasium.envs")]
    for module in (*[own] * ("/" in env_id and own != "ALE"), *plugins, *_REGISTERING):
        if any(env_id in (known, known.rpartition("-v")[0]) for known in gymnasium.registry):
            return
        if module.partition(".")[0].isidentifier() and importlib.util.find_spec(module):
            importlib.import_module(module)


def registered(env_id: str, options: Mapping[str, Any]) -> Source:
    def make(pictures: bool) -> gymnasium.Env:
        drawing = {"render_mode": "rgb_array"} if pictures else {}
        try:
            if ":" not in env_id and env_id not in gymnasium.registry:
                _find(env_id)
            return gymnasium.make(env_id, **{"disable_env_checker": True, **options, **drawing})
        except gymnasium.error.UnregisteredEnv:
            bare_id = env_id.split(":")[-1]
            if bare_id.startswith("ALE/"):
                require_extra("ale_py", "atari")
            raise unknown("Gymnasium environment", bare_id, gymnasium.registry) from None
        except Exception as error:
            raise UserError(f"cannot make gym:{env_id}: {cause_of(error)}") from error

    return make


class _Lives(gymnasium.Wrapper):
    """Says in the info when a life was lost."""

    def step(self, action: Any) -> Any:
        ale = cast(Any, self.unwrapped).ale
        before = ale.lives()
        *step, info = self.env.step(action)
        return *step, info | {LIFE_LOST: ale.lives() < before}


def atari(game: str, options: Mapping[str, Any]) -> Source:
    """84 × 84 grey frames, each action held for 4, up to 30 no-ops first, no sticky actions."""
    ale = require_extra("ale_py", "atari")
    require_extra("cv2", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    games = {id_[4:-3].lower(): id_ for id_ in gymnasium.registry if id_.startswith("ALE/")}
    if (env_id := games.get(game.lower().replace("_", ""))) is None:
        raise unknown("Atari game", game, [id_[4:-3] for id_ in games.values()])
    wrapping = {key: value for key, value in options.items() if key in _ATARI_OPTIONS}
    rest = {key: value for key, value in options.items() if key not in wrapping}
    # Gymnasium's own option would restart the game at each lost life, in evaluation too.
    counts_lives = wrapping.pop("terminal_on_life_loss", False)
    bare = registered(env_id, {"frameskip": 1, "repeat_action_probability": 0.0, **rest})

    def make(pictures: bool) -> gymnasium.Env:
        try:
            env = gymnasium.wrappers.AtariPreprocessing(bare(pictures), **wrapping)
            return _Lives(env) if counts_lives else env
        except (AssertionError, TypeError, ValueError) as error:
            raise UserError(f"cannot make atari:{game}: {cause_of(error)}") from error

    return make


def copies_of(env: gymnasium.Env, name: str) -> Source:
    """The object itself is never stepped or closed."""

    def make(pictures: bool) -> gymnasium.Env:
        try:
            return exact_copy(name, env)
        except UserError as error:
            raise UserError(f"{error}. Pass a function that makes a new one") from error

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
