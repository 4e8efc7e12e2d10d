"""What the keys of a config in an earlier format mean today."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 2
# What version 1 did where it did not say.
_OF_VERSION_1 = {
    "network.value_limit": 1000.0,
    "network.squashed_mean": True,
    "network.largest_reward": 200.0,
    "network.show_turn": False,
    "network.most_channels": 4,
    "network.flatten": True,
    "search.oracle": True,
}
_BOARDS = ("tictactoe", "connect-four", "hex", "2048", "slide", "sokoban")


def migrated(values: Mapping[str, Any], is_grid: bool | None = None) -> dict[str, Any]:
    """Dotted keys of any version, as those of the newest.

    Version 1 had the layout `auto`, a grid where possible. Only weights tell that for sure.
    """
    if str(values.get("format_version")) != "1":
        return dict(values)
    shared_weights = {
        "learn.afterstate_weight": values.get("learn.value_weight", 1.0),
        "learn.foresight_weight": values.get("learn.consistency_weight", 1.0),
    }
    found = _OF_VERSION_1 | shared_weights | {**values, "format_version": FORMAT_VERSION}
    if found.get("network.layout") == "auto":
        if is_grid is None:
            is_board = str(found.get("env")).lower().startswith((*_BOARDS, "pgx:", "openspiel:"))
            is_grid = is_board and found.get("network.torso", "mlp") == "mlp"
        found["network.layout"] = "grid" if is_grid else "vector"
    return found
