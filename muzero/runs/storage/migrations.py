"""How the arrays of earlier formats are named today."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

# Version 1: (old, new), applied in order to each name. AdamW's state is one vector of all
# parameters in the order of their names, so a new name must sort where the old one did.
_LAYER = r"(^params|/params|/mu|/nu|kept/\w+)"
_RENAMED = (
    (_LAYER + r"/(policy|reward|value)/(kernel|bias)$", r"\1/\2_head/\3"),
    (_LAYER + r"/decoder/(kernel|bias)$", r"\1/auxiliary/reconstruction/decoder/\2"),
    (r"^state/replay/strayed$", "state/replay/explored"),
    (r"^state/replay/", "state/replay/steps/"),
    (r"^state/episodes/dice$", "state/episodes/seed"),
)
# What version 1 did not store, and the number that stands for "unknown" in each.
_ADDED = {
    "state/planned": 0,
    "state/replay/final_observations/observation": 0,
    "state/replay/final_observations/after": 0,
    "state/episode_stats/moves": np.nan,
    "state/episode_stats/lengths": np.nan,
    "state/episode_stats/rewarded": np.nan,
}
# These were flat on Gymnasium tasks. Boards and images were at first stored as floats.
_OBSERVATIONS = re.compile(r"(moments/(mean|variance)|steps/observation)$")


def from_version_1(arrays: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    migrated = {
        name: np.full(like.shape, _ADDED[name], like.dtype)
        for name, like in wanted.items()
        if name in _ADDED
    }
    for name, array in arrays.items():
        for old, new in _RENAMED:
            name = re.sub(old, new, name)
        like = wanted.get(name)
        if like is not None and name.endswith("steps/observation") and array.size > like.size:
            array = array[..., :1]  # A row held all the frames of a history, the newest first.
        if like is not None and name.endswith("steps/legal") and not array.size:
            array = np.ones(like.shape, bool)  # Vectors had no masks.
        if _OBSERVATIONS.search(name) and name in wanted and array.size == wanted[name].size:
            array = array.reshape(wanted[name].shape).astype(wanted[name].dtype)
        migrated[name] = array
    return migrated


def from_version_2(arrays: Mapping[str, Any]) -> dict[str, Any]:
    def renamed(name: str) -> str:
        name = name.replace("state/tally/", "state/episode_stats/")
        return name.replace("state/replay/finals/", "state/replay/final_observations/")

    return {renamed(name): array for name, array in arrays.items()}


_UNDER_MUON = re.compile(r"(.*/inner_states/)(?:muon|adam)(/inner_state/0/)(mu|nu)(/.*)")


def from_version_3(arrays: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Muon took other layers. Each keeps its momentum, whose square starts AdamW's variance."""

    def any_side(name: str) -> str:
        return _UNDER_MUON.sub(r"\1\2\3\4", name)

    moments = {any_side(name): x for name, x in arrays.items() if _UNDER_MUON.match(name)}
    migrated = {name: x for name, x in arrays.items() if not _UNDER_MUON.match(name)}
    for name in filter(_UNDER_MUON.match, wanted):
        if any_side(name) in moments:
            migrated[name] = moments[any_side(name)]
        elif (momentum := _UNDER_MUON.sub(r"\1\2mu\4", name)) in moments:
            migrated[name] = moments[momentum] ** 2
    return migrated
