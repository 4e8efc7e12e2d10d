"""Which settings the parts never read, and what overrides each of them."""

from collections.abc import Iterable
from operator import attrgetter

import jax

from muzero.config.schema import Config
from muzero.core.settings import Needs, Reads, recording
from muzero.planners.policy import SearchPolicy

_OF_ANY_KEY = (Needs("alphago.enabled", False),)


def unread(config: Config, keys: Iterable[str], reads: Reads) -> list[str]:
    """Keys outside any section are the run's own, and always act."""

    def was_read(section: str, name: str) -> bool:
        settings = getattr(config, section)
        return (type(settings), name, repr(getattr(settings, name))) in reads

    return [key for key in keys if "." in key and not was_read(*key.split("."))]


def unread_in_play(
    config: Config, policy: SearchPolicy, keys: Iterable[str], reads: Reads
) -> list[str]:
    def play(key: jax.Array) -> None:
        policy.plan(policy.network.init(key), key, policy.blank_position())

    if keys := unread(config, keys, reads):
        with recording(reads):
            _ = policy.lasts
            jax.eval_shape(play, jax.ShapeDtypeStruct((2,), "uint32"))
    return unread(config, keys, reads)


def shown(config: Config, key: str) -> str:
    return f"{key} = {attrgetter(key)(config)!r}"


def explained(config: Config, key: str, effect: str = "nothing") -> str:
    section, name = key.split(".")
    kind = type(getattr(config, section))
    own = [mark for mark in kind.model_fields[name].metadata if isinstance(mark, Needs)]
    unmet = [
        need.key
        for need in (*own, *kind.needs, *_OF_ANY_KEY)
        if need.key != key and not need.is_met(attrgetter(need.key)(config))
    ]
    causes = " and ".join(shown(config, cause) for cause in dict.fromkeys(unmet or ["env"]))
    return f"{shown(config, key)} changes {effect}, because of {causes}"
