"""A person against a planner, by typed moves."""

from collections.abc import Callable

import numpy as np

from muzero.core import turns
from muzero.core.errors import UserError
from muzero.core.types import Episode, Position, Task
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
    task, own = planner.task, int(not first)
    is_alone, is_hidden = task.num_players == 1, task.hidden_information

    class Announcing(Player):
        def plan(self, position: Position) -> Decision:
            decision = super().plan(position)
            # With hidden information the move may be a secret. If not, the next view shows it.
            move = "moves" if is_hidden else f"plays {task.action_name(decision.action)}"
            tell(f"The planner {move}.")
            return decision

    class Advised(Player):
        def plan(self, position: Position) -> Decision:
            tell(f"The planner would play {task.action_name(planner.plan(position).action)}.")
            return super().plan(position)

    def show(episode: Episode) -> None:
        if not is_hidden or episode.position.mover == own:
            tell(f"\n{episode.text()}\n")

    person = (Advised if is_alone else Player)("you", _Person(task, ask, tell))
    seats = [
        person if i == own else Announcing("planner", planner) for i in range(task.num_players)
    ]
    (episode := task.open()).reset(seed)
    episode.text()  # A game that cannot be shown is refused before it begins.
    place = (
        f"You are player {own + 1}."
        if turns.seats(task)
        else f"You move {'first' if first else 'second'}."
    )
    tell(task.rules if is_alone else f"{place} {task.rules}".rstrip())
    try:
        result = float((returns := play_episode(episode, seats, seed, watch=show))[own])
    except _Quit:
        tell("\nGame abandoned.")
        return None
    verdict = "You win." if result > 0 else "You lose." if result < 0 else "A draw."
    if turns.seats(task):
        others = ", ".join(f"{x:,g}" for x in np.delete(returns, own))
        verdict = f"Your score is {result:,g}, against {others}."
    tell(f"Your score is {result:,g}." if is_alone else verdict)
    return result
