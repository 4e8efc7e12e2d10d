"""The parts of a run, put together before anything is compiled or written."""

from collections.abc import Iterable

from muzero.assembly.build import make_trainer
from muzero.assembly.parts import Parts
from muzero.assembly.unread import explained, shown, unread, unread_in_play
from muzero.config.schema import Config
from muzero.core.settings import Reads, is_users, recording
from muzero.runs.monitor import Monitor
from muzero.training.trainer import Trainer


class Assembled:
    """A run's trainer, with a note of every setting that was read in making it."""

    def __init__(self, config: Config) -> None:
        self.config, self.parts, self.reads = config, Parts(config), Reads()
        with recording(self.reads):
            self.trainer: Trainer = make_trainer(config, self.parts)
            try:
                self.monitor = Monitor(config.monitor, self.trainer)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self.trainer.close()

    def not_in_training(self, keys: Iterable[str]) -> dict[str, str]:
        """For each of `keys` that changes nothing in training, a sentence that says why."""
        config, keys = self.config, sorted(keys)
        found = {
            key: f"no part takes {key}. It is stored with the run, and changes nothing"
            for key in keys
            if key.startswith("user.") and key.split(".")[1] in self.parts.unused
        }
        keys = [key for key in keys if not key.startswith("user.")]
        # Tracing takes a second, so each is done only if some key is still in doubt.
        if unread(config, keys, self.reads):
            with recording(self.reads):
                self.trainer.trace()
        idle = unread(config, keys, self.reads)
        in_play = self.only_in_play(idle)
        for key in idle:
            effect = "only how the trained agent plays" if key in in_play else "nothing"
            found[key] = explained(config, key, effect)
        return found

    def only_in_play(self, keys: Iterable[str]) -> set[str]:
        """Those of the keys that training never reads, which the trained agent does."""
        keys = [key for key in keys if key.startswith("search.")]
        return {*keys} - {*unread_in_play(self.config, self.trainer.policy, keys, Reads())}

    def warnings(self) -> list[str]:
        config = self.config
        keys = config.chosen | {f"user.{key}" for key in config.user}
        found = list(self.not_in_training(keys).values())
        own = [key for key in ("search.planner", "search.rule") if is_users(config.part_name(key))]
        if own and "policy" not in self.trainer.learner.maker.reads:
            reason = "targets.maker" if config.targets.maker else "targets.lookahead"
            found.append(
                f"{own[0]} chooses the moves, but its policy is not learned, because of "
                f"{shown(config, reason)}"
            )
        return found
