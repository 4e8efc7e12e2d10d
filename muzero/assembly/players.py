"""Which configs suit a game in which each player has a value of their own."""

from operator import attrgetter

from muzero.config.schema import DEFAULTS, Config
from muzero.core import turns
from muzero.core.errors import SettingError
from muzero.core.types import Task

# Their parts know one value for each position.
_ZERO_SUM_ONLY = (
    *("data", "alphago.enabled", "collect.planner", "collect.source"),
    *("network.heads", "network.value_heads", "network.value_prefix"),
    *("replay.priority", "replay.reanalyse", "targets.bonus", "targets.lookahead", "targets.maker"),
    *("search.backend", "search.backup", "search.fading", "search.graph", "search.planner"),
    *("search.rollout_weight", "search.solver", "search.truth"),
)


def require_fit(config: Config, task: Task) -> None:
    name = task.name
    if task.hidden_information and not config.in_worlds:
        raise SettingError(
            "model",
            f"{name} has hidden information. Search would read it, or play in a way that others "
            "can exploit. Use the preset hidden",
        )
    if config.in_worlds and not task.hidden_information:
        raise SettingError(
            "model", f"model = 'worlds' is for hidden information, and {name} declares none"
        )
    if not turns.seats(task):
        return
    if not task.num_actions:
        raise SettingError(
            "env", f"{name} has a value for each player, and so needs discrete actions"
        )
    odd = [key for key in _ZERO_SUM_ONLY if attrgetter(key)(config) != DEFAULTS[key]]
    for key in odd + ["model"] * (config.model == "stochastic"):
        raise SettingError(
            key,
            f"{key} = {attrgetter(key)(config)!r} needs one player, or two in a zero-sum game. In "
            f"{name} each player has a value of their own",
        )
    if config.is_learned and not config.network.learned_discount:
        raise SettingError(
            "network.learned_discount",
            f"the model must learn whose turn it is in {name}. Set network.learned_discount=true",
        )
