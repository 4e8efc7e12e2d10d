"""Minari datasets. Nothing is downloaded, and nothing that their metadata names is imported."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np
from gymnasium import spaces
from PIL import UnidentifiedImageError

from muzero.core.errors import UserError, cause_of, require_extra, require_memory
from muzero.core.types import Task, Trajectory
from muzero.envs.host.contract import HostTask

PREFIX = "data:"
MASK, PLAYER, PLAYERS = "action_mask", "player", "num_players"
_JPEG = "jpeg_encoding"


def folder_of(name: str) -> Path:
    """The folder `data` of a dataset, from its path or its local Minari id."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")
    for folder in (Path(name) / "data", Path(name), root / name / "data"):
        if (folder.expanduser() / "metadata.json").is_file():
            return folder.expanduser()
    raise UserError(
        f"{name} is no folder of a Minari dataset, and no id of a local one. For a table of steps "
        "in NPZ, HDF5 or CSV, examples/convert_table.py makes a dataset"
    )


def logged_task(name: str, observation_space: Any, action_space: Any, players: int) -> HostTask:
    """With a dataset's spaces, and no environment behind them."""

    def make(_: bool) -> NoReturn:
        raise UserError(f"the dataset {name} has no environment to play. Name one with env")

    return HostTask(PREFIX + name, make, observation_space, action_space, players)


class Dataset:
    def __init__(self, name: str) -> None:
        require_extra("h5py", "offline")
        module = require_extra("minari.dataset.minari_storage", "offline")
        self.name, self.folder = name, folder_of(name)
        try:
            self.metadata = json.loads((self.folder / "metadata.json").read_text("utf-8-sig"))
            # Without them Minari would import and make the environment that the metadata names.
            if not {"observation_space", "action_space"} <= self.metadata.keys():
                raise ValueError("its metadata has no observation_space and action_space")
            self.storage = module.MinariStorage.read(self.folder)
            self.episodes, self.steps = (
                int(self.metadata[f"total_{x}"]) for x in ("episodes", "steps")
            )
        except ImportError:
            raise UserError(
                f"the dataset {name} is in Minari's arrow format. Run: pip install pyarrow"
            ) from None
        except Exception as error:
            raise UserError(f"the dataset {name} is damaged: {cause_of(error)}") from None
        if not self.episodes:
            raise UserError(f"the dataset {name} is empty")

    def task(self) -> HostTask:
        spaces = self.storage.observation_space, self.storage.action_space
        return logged_task(self.name, *spaces, self.metadata.get(PLAYERS, 1))

    def require_fit(self, task: Task) -> None:
        own = self.task()
        shown = task.without_turn if isinstance(task, HostTask) and task.shows_turn else task
        for what, mine, theirs in (
            ("observations of shape", own.observation_shape, shown.observation_shape),
            ("the actions", own.actions, task.actions),
            ("a number of players of", own.num_players, task.num_players),
        ):
            if mine != theirs:
                raise UserError(
                    f"the dataset {self.name} has {what} {mine!r}, and {task.name} {theirs!r}"
                )

    def trajectories(self) -> Iterator[Trajectory]:
        """Each is checked, and keeps the types that it was stored with."""
        both = spaces.Tuple((self.storage.observation_space, self.storage.action_space))
        size = sum(np.asarray(x).nbytes for x in jax.tree.leaves(both.sample()))
        require_memory(
            (self.steps + self.episodes) * (size + 8), f"the dataset {self.name}", "its size"
        )
        episodes = iter(self.storage.get_episodes(range(self.episodes)))
        for number in range(self.episodes):
            try:
                yield self._checked(next(episodes))
            except Exception as error:
                cause = error if isinstance(error, UserError) else cause_of(error)
                if isinstance(error, UnidentifiedImageError) and _JPEG not in self.metadata:
                    cause = (
                        "its frames are not JPEG, as with Minari up to 0.5.1. Add "
                        f'"{_JPEG}": false to {self.folder / "metadata.json"}'
                    )
                raise UserError(f"episode {number} of the dataset {self.name}: {cause}") from None

    def _checked(self, episode: dict[str, Any]) -> Trajectory:
        for key in ("observations", "actions", "rewards"):
            real = (x for x in jax.tree.leaves(episode[key]) if np.asarray(x).dtype.kind == "f")
            if not all(np.isfinite(x).all() for x in real):
                raise UserError(f"its {key} hold a NaN or an infinity")
        rewards, terminated, truncated = (
            one_for_each_step(episode[key], key)
            for key in ("rewards", "terminations", "truncations")
        )
        infos = episode["infos"] or {}
        if not len(rewards) == len(terminated) == len(truncated):
            raise UserError("it needs as many terminations and truncations as rewards")
        if np.flatnonzero(np.logical_or(terminated, truncated)).tolist() != [len(rewards) - 1]:
            raise UserError("its last step, and no other, must be terminated or truncated")
        seen, actions = (_by_step(episode[key]) for key in ("observations", "actions"))
        return Trajectory(
            seen, actions, rewards, bool(terminated[-1]), infos.get(MASK), infos.get(PLAYER)
        )


def one_for_each_step(numbers: Any, name: str) -> np.ndarray:
    """[T], also from a table's column [T, 1]."""
    numbers = np.asarray(numbers)
    if not numbers.ndim or numbers.size != len(numbers):
        raise UserError(f"its {name} have the shape {numbers.shape}, not one number for each step")
    return numbers.reshape(-1)


class _ByStep(Sequence[Any]):
    """Minari keeps a Dict or Tuple of arrays. Its steps are put together only as they are read."""

    def __init__(self, parts: dict[str, Any] | tuple[Any, ...]) -> None:
        self.parts, self.columns = (
            parts,
            list(map(_by_step, parts.values() if isinstance(parts, dict) else parts)),
        )

    def __len__(self) -> int:
        return min(map(len, self.columns))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        step = tuple(column[index] for column in self.columns)
        return dict(zip(self.parts, step, strict=True)) if isinstance(self.parts, dict) else step


def _by_step(stored: Any) -> Any:
    return _ByStep(stored) if isinstance(stored, dict | tuple) else stored
