"""A person against a planner, by typed moves."""

from collections.abc import Callable

from muzero.core.errors import UserError
from muzero.core.types import Position, Task
from muzero.evaluation.episodes import Player, play_episode
from muzero.evaluation.positions import Notation
from muzero.planners.base import Decision, Planner


class _Quit(Exception):
    pass


class _Person(Planner):
    def __init__(self, task: Task, ask: Callable[[str], str], tell: Callable[[str], None]) -> None:
        super().__init__(task)
        self.notation, self.ask, self.tell = Notation(task), ask, tell

    def compile(self, position: Position) -> None:
        """A person needs no warm-up."""

    def plan(self, position: Position) -> Decision:
        while True:
            try:
                answer = self.ask("Your move (or quit): ")
            except EOFError:
                raise _Quit from None
            words = list(self.notation.words(answer))
            if "".join(words) in ("quit", "q", "exit"):
                raise _Quit
            try:
                if len(words) != 1:
                    raise UserError("type one move")
                return Decision(self.notation.action(words[0], position), None, 0, {}, {})
            except UserError as error:
                self.tell(f"Try again: {error}.")


def play_in_terminal(
    planner: Planner,
    first: bool,
    seed: int,
    ask: Callable[[str], str],
    tell: Callable[[str], None],
) -> float | None:
    """The person's result, or None if they quit."""

    class Announcing(Player):
        def plan(self, position: Position) -> Decision:
            decision = super().plan(position)
            tell(f"The planner plays {planner.task.action_name(decision.action)}.")
            return decision

    class Advised(Player):
        def plan(self, position: Position) -> Decision:
            tell(
                f"The planner would play {planner.task.action_name(planner.plan(position).action)}."
            )
            return super().plan(position)

    is_alone = planner.task.num_players == 1
    person = (Advised if is_alone else Player)("you", _Person(planner.task, ask, tell))
    seats = (
        [person] if is_alone else [person, Announcing("planner", planner)][:: 1 if first else -1]
    )
    (episode := planner.task.open()).reset(seed)
    episode.text()  # A game that cannot be shown is refused before it begins.
    tell(
        planner.task.rules
        if is_alone
        else f"You move {'first' if first else 'second'}. {planner.task.rules}".rstrip()
    )
    try:
        play_episode(
            episode,
            seats,
            seed,
            watch=lambda e: tell(f"\n{e.text()}\n"),
        )
    except _Quit:
        tell("\nGame abandoned.")
        return None
    result = person.returns[0]
    verdict = "You win." if result > 0 else "You lose." if result < 0 else "A draw."
    tell(f"Your score is {result:,g}." if is_alone else verdict)
    return result
