"""Values that each apply, and do not go together. Each `c` is a `Config`."""

from operator import attrgetter
from typing import Any

from muzero.core.errors import SettingError
from muzero.core.settings import is_users
from muzero.networks.settings import layout_of, learns_memory


def require_consistent(c: Any) -> None:
    envs, search = c.collect.envs, c.search
    window = c.targets.unroll * c.is_learned + c.targets.n_step + 1
    if c.data and (c.collect.source or c.alphago.enabled):
        reason = "data cannot go with collect.source or alphago, which have other episodes"
        raise SettingError("data", reason)
    if search.rule == "none" and not c.is_playing and (c.replay.reanalyse or not c.is_offline):
        raise SettingError(
            "search.rule",
            "search.rule = 'none' gives no policy to learn from. Choose a rule, or learn from "
            "logged episodes with --set data=DIR",
        )
    if c.steps < envs:
        raise SettingError("steps", f"steps = {c.steps} is less than collect.envs = {envs}")
    if c.in_worlds and c.shortened.steps < 2:
        reason = "model = 'worlds' needs 2 or more steps in each iteration"
        raise SettingError("collect.steps", reason)
    if c.replay.capacity < (least := envs * max(window, c.collect.steps)) and not c.in_worlds:
        raise SettingError(
            "replay.capacity",
            f"replay.capacity = {c.replay.capacity} must be at least {least}, for one iteration, "
            "and targets.unroll + targets.n_step + 1 steps of each environment",
        )
    if envs % c.devices or c.learn.batch_size % c.devices:
        reason = f"devices = {c.devices} must divide collect.envs and learn.batch_size"
        raise SettingError("devices", reason)
    if c.alphago.enabled and (c.is_learned or c.network.normalize_observations):
        reason = "AlphaGo needs model = 'simulator' and network.normalize_observations = false"
        raise SettingError("alphago.enabled", reason)
    if c.alphago.supervised_share + c.alphago.reinforce_share >= 1:
        reason = "AlphaGo's two shares leave no steps for the value network"
        raise SettingError("alphago.reinforce_share", reason)
    _check_search(c)
    if learns_memory(c):
        _check_memory(c, window)


def _check_search(c: Any) -> None:
    search = c.search
    is_ours = is_users(search.rule) or search.q_range == "tree" or c.model == "stochastic"
    if search.backend == "mctx" and is_ours:
        reason = "own rules, q_range = 'tree' and model = 'stochastic' need backend = 'native'"
        raise SettingError("search.backend", reason)
    if c.targets.clip_rewards and (search.solver or search.rollout_weight):
        reason = "the solver and rollouts count whole rewards, unlike targets.clip_rewards"
        raise SettingError("search.solver", reason)
    waits = max(search.expand_after, search.first_expand_after, search.leaves) > 1
    if search.graph and (waits or search.samples or search.solver or search.reuse):
        reason = "graph cannot go with samples, expand_after, leaves, solver or reuse"
        raise SettingError("search.graph", reason)
    if c.model == "stochastic" and search.truth not in ("none", "all"):
        reason = "imagined and real outcomes differ, so only truth = 'all' applies"
        raise SettingError("search.truth", reason)


def _check_memory(c: Any, window: int) -> None:
    length, steps = c.learn.sequence, c.collect.steps
    for key, is_refused, reason in (
        ("model", not c.is_learned, "the simulator shows search what is hidden"),
        ("search.truth", c.search.truth != "none", "a search tree holds no memory"),
        ("network.layout", layout_of(c) not in ("vector", "own"), "it recalls a vector"),
        ("data", c.data, "logs are learned from in shuffled pieces"),
        ("collect.source", c.collect.source, "logs are learned from in shuffled pieces"),
        ("replay.priority", c.replay.priority, "it learns from whole sequences"),
        ("learn.symmetries", c.learn.symmetries, "a stored memory has no mirror image"),
        ("targets.bonus", c.targets.bonus, "search is not shown the observations to count"),
    ):
        if is_refused:
            setting = f"{key} = {attrgetter(key)(c)!r}"
            raise SettingError(key, f"{setting} cannot go with a learned memory, since {reason}")
    if c.learn.batch_size % (length * c.devices):
        wanted = f"a multiple of devices · learn.sequence = {c.devices * length}"
        raise SettingError("learn.batch_size", f"learn.batch_size must be {wanted}")
    if steps > length:
        reason = f"collect.steps must be at most learn.sequence = {length}"
        raise SettingError("collect.steps", reason)
    if c.replay.capacity < (least := c.collect.envs * (window + length + steps)):
        reason = f"for learn.sequence, replay.capacity must be at least {least}"
        raise SettingError("replay.capacity", reason)
