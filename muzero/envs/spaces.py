"""A run remembers its spaces, since the order of a Dict's keys decides what each input means."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from muzero.core.actions import from_space
from muzero.core.errors import UserError, cause_of
from muzero.core.files import check_version, read_json, write_json
from muzero.core.types import Task
from muzero.envs.host.contract import HostTask
from muzero.envs.host.observations import Observations

FORMAT_VERSION = 1
FILE = "spaces.json"


class Spaces(NamedTuple):
    observation: Any
    action: Any
    players: int


def spaces_of(task: Task) -> Spaces | None:
    if not isinstance(task, HostTask):
        return None
    return Spaces(task.observations.readable, task.action_space, task.num_players)


def _described(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {"Dict": [[key, _described(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"Tuple": list(map(_described, space))}
    if isinstance(space, spaces.Box):
        # As text, since JSON has no infinity. Equal bounds, as of an image, are written once.
        ends = (x.flat[0] if (x == x.flat[0]).all() else x for x in (space.low, space.high))
        low, high = (np.array(x, float).astype(str).tolist() for x in ends)
        return {"Box": [low, high, space.shape, space.dtype.name]}
    if isinstance(space, spaces.Discrete):
        return {"Discrete": [int(space.n), int(space.start)]}
    if isinstance(space, spaces.MultiDiscrete):
        return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist()]}
    if isinstance(space, spaces.MultiBinary):
        return {"MultiBinary": space.shape}
    if isinstance(space, spaces.Text):
        return {"Text": [space.max_length, space.min_length, "".join(space.character_list)]}
    return {"Space": []}


def _rebuilt(described: Any) -> Any:
    ((kind, given),) = described.items()
    match kind:
        case "Dict":
            return spaces.Dict([(key, _rebuilt(part)) for key, part in given])
        case "Tuple":
            return spaces.Tuple(map(_rebuilt, given))
        case "Box":
            low, high = (np.full(given[2], np.array(x, float)).astype(given[3]) for x in given[:2])
            return spaces.Box(low, high, dtype=given[3])
        case "Discrete":
            return spaces.Discrete(given[0], start=given[1])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(given[0], start=given[1])
        case "MultiBinary":
            return spaces.MultiBinary(given)
        case "Text":
            return spaces.Text(given[0], min_length=given[1], charset=given[2])
    return spaces.Space()


def write_spaces(folder: Path, task: Task) -> None:
    if found := spaces_of(task):
        described = {
            "observation": _described(found.observation),
            "action": _described(found.action),
        }
        write_json(
            folder / FILE, {"format_version": FORMAT_VERSION, **described, "players": found.players}
        )


def read_spaces(folder: Path) -> Spaces | None:
    """None for a run on a simulator, or of a release that did not store them."""
    if not (path := folder / FILE).exists():
        return None
    stored = read_json(path)
    try:
        check_version(stored["format_version"], FORMAT_VERSION, path)
        with np.errstate(invalid="ignore"):
            return Spaces(
                _rebuilt(stored["observation"]), _rebuilt(stored["action"]), stored["players"]
            )
    except (LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
        raise UserError(f"{path} is damaged: {cause_of(error)}") from None


def _keys(space: Any) -> list[Any]:
    """Those of all its Dicts, in the order in which networks meet them."""
    if isinstance(space, spaces.Dict):
        return [x for key, part in space.items() for x in (key, *_keys(part))]
    return [key for part in space for key in _keys(part)] if isinstance(space, spaces.Tuple) else []


def _in_order(space: Any, like: Any) -> Any:
    if isinstance(space, spaces.Dict) and isinstance(like, spaces.Dict):
        keys = dict.fromkeys([*(key for key in like if key in space.keys()), *space])  # noqa: SIM118
        return spaces.Dict([(key, _in_order(space[key], like.get(key))) for key in keys])
    if (
        isinstance(space, spaces.Tuple)
        and isinstance(like, spaces.Tuple)
        and len(space) == len(like)
    ):
        return spaces.Tuple(map(_in_order, space, like))
    return space


def _differing(task: Task, trained: Spaces | None) -> tuple[list[Any], list[Any]] | None:
    for own, other in zip((spaces_of(task) or ())[:2], (trained or ())[:2], strict=False):
        if _keys(own) and _keys(other) and _keys(own) != _keys(other):
            return _keys(own), _keys(other)
    return None


def arranged(task: Task, trained: Spaces | None) -> Task:
    """The task, with the keys of its spaces in the order that a run was trained on."""
    if not (trained and isinstance(task, HostTask) and _differing(task, trained)):
        return task
    task = copy.copy(task)
    seen = _in_order(task.observations.space, trained.observation)
    task.observations = Observations(seen, task.name)
    task.image = task.observations.image
    if _keys(task.action_space):
        task.action_space = _in_order(task.action_space, trained.action)
        task.actions = from_space(task.action_space, task.name)
    return task


def require_same_keys(task: Task, trained: Spaces | None, run: str) -> None:
    if found := _differing(task, trained):
        raise UserError(
            f"{task.name} has the keys {found[0]}, and {run} was trained on {found[1]}. Give the "
            "space those keys in that order, as a list of pairs"
        )
