"""What the keys of a config in an earlier format mean today."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 2
# What version 1 did where it did not say.
_OF_VERSION_1 = {
    "network.squashed_mean": True,
    "network.largest_reward": 200.0,
    "network.show_turn": False,
}


def migrated(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys of any version, as those of the newest."""
    if str(values.get("format_version")) != "1":
        return dict(values)
    oracle = {"search.oracle": values.get("model") == "simulator"}
    return _OF_VERSION_1 | oracle | {**values, "format_version": FORMAT_VERSION}
