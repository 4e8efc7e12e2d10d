"""A planner behind the Go Text Protocol, version 2, for a Go program's board."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import muzero
from muzero.core.errors import UserError
from muzero.envs.builtin.go import Go
from muzero.evaluation.positions import Notation
from muzero.evaluation.sgf import result_text
from muzero.planners.base import Planner, Resignation
from muzero.runs.planner_names import (
    PLANNERS,
    choose_task,
    join,
    make_planner,
    resolved_options,
    split,
)

_COLOURS = {"b": 0, "black": 0, "w": 1, "white": 1}
_COMMANDS = (
    *("protocol_version", "name", "version", "known_command", "list_commands", "quit"),
    *("boardsize", "komi", "clear_board", "play", "genmove", "undo", "showboard", "final_score"),
    *("time_settings", "time_left"),
)


@dataclass
class _Clock:
    """Canadian byo-yomi: main time, and then a `period` for each so many `stones`."""

    period: float = 0.0
    stones: int = 0
    left: float = math.inf
    due: int = 0  # stones still to play in this period; 0 in main time

    def allowed(self, moves: float) -> float:
        """Seconds for the next of about so many moves."""
        return (
            self.left / self.due
            if self.due
            else self.left / moves + self.period / (self.stones or 1)
        )

    def spend(self, seconds: float) -> None:
        self.left -= seconds
        if self.stones and (self.due == 1 or (not self.due and self.left <= 0)):
            self.left, self.due = self.period, self.stones
        elif self.due:
            self.due -= 1


class GtpServer:
    """Each of `_COMMANDS` is a method, which takes its arguments as text."""

    def __init__(self, planner: str, env: str | None = None) -> None:
        is_trained = split(planner)[0].lower() not in PLANNERS
        go = choose_task(env or (None if is_trained else "go"), planner).simulator
        if not isinstance(go, Go):
            raise UserError("muzero gtp plays Go. Name a run of it, or a planner such as uct")
        self.spec, self.timing = planner, (0.0, 0, math.inf)
        self.clocks: list[_Clock] = []
        self._set_up(go.rows, go.komi, go.margin)

    def _set_up(self, *rules: Any) -> None:
        """Compiles now, so that no move is charged with it."""
        task = choose_task("go:size={},komi={},margin={}".format(*rules))
        self.planners = [self._warmed(self.spec, task)]
        self.task, self.rules, self.notation = task, rules, Notation(task)
        self._add_quicker()
        self.clear_board()

    def _warmed(self, spec: str, task: Any) -> tuple[Planner, float]:
        """With the seconds that a move takes."""
        (planner := make_planner(spec, task)).compile(position := task.open().reset(0))
        planner.reset()
        started = time.monotonic()
        planner.plan(position)
        return planner, time.monotonic() - started

    def _add_quicker(self) -> None:
        """Under a clock: the same planner with a quarter of its budget, and so on."""
        name, options = split(self.spec)
        budgets = (
            {"simulations": 200} | resolved_options(name, options)
            if self.timing[2] < math.inf
            else {}
        )
        key = "seconds" if budgets.get("seconds") else "simulations"
        del self.planners[1:]
        while budgets and self.planners[-1][1] > 0.02 and (key == "seconds" or budgets[key] > 3):
            budgets[key] = budgets[key] / 4 if key == "seconds" else budgets[key] // 4
            try:
                self.planners.append(
                    self._warmed(join(name, options | {key: budgets[key]}), self.task)
                )
            except UserError:  # It has no such option.
                return

    def protocol_version(self) -> str:
        return "2"

    def name(self) -> str:
        return "muzero"

    def version(self) -> str:
        return muzero.__version__

    def known_command(self, command: str) -> str:
        return str(command in _COMMANDS).lower()

    def list_commands(self) -> str:
        return "\n".join(_COMMANDS)

    def quit(self) -> None:
        """`answers` ends the session."""

    def boardsize(self, size: str) -> None:
        try:
            if int(size) != self.rules[0]:
                self._set_up(int(size), *self.rules[1:])
        except UserError:
            raise UserError("unacceptable size") from None
        self.clear_board()

    def komi(self, points: str) -> None:
        if float(points) != self.rules[1]:
            moves, clocks = self.moves, self.clocks
            self._set_up(self.rules[0], float(points), self.rules[2])
            self._replay(moves)
            self.clocks = clocks

    def clear_board(self) -> None:
        self.clocks = [_Clock(*self.timing), _Clock(*self.timing)]
        self._replay([])

    def _replay(self, moves: list[tuple[str, str]]) -> None:
        self.moves: list[tuple[str, str]] = []
        self.episode = self.task.open()
        self.episode.reset(0)
        for planner, _ in self.planners:
            planner.reset()
        for move in moves:
            self.play(*move)

    def _turn_to(self, colour: str) -> Any:
        """The episode with this colour to move. A colour may move twice, as in a handicap."""
        episode: Any = self.episode
        if _COLOURS[colour.lower()] != (episode.position.time or 0) % 2:
            (episode := episode.fork(0)).step(self.task.num_actions - 1)
        return episode

    def play(self, colour: str, vertex: str) -> None:
        episode = self._turn_to(colour)
        try:
            action = self.notation.action(vertex.lower(), episode.position)
        except UserError:
            raise UserError("illegal move") from None
        episode.step(action)
        self.episode = episode
        self.moves.append((colour, vertex))

    def genmove(self, colour: str) -> str:
        started, position = time.monotonic(), self._turn_to(colour).position
        clock, cells = self.clocks[_COLOURS[colour.lower()]], self.task.num_actions
        allowed = clock.allowed(max(cells - len(self.moves) / 2, cells / 4))
        planner, _ = next((x for x in self.planners if 2 * x[1] < allowed), self.planners[-1])
        try:
            self.play(colour, vertex := self.task.action_name(planner.plan(position).action))
        except Resignation:
            return "resign"
        clock.spend(time.monotonic() - started)
        return vertex if vertex == "pass" else vertex.upper()

    def undo(self) -> None:
        if not self.moves:
            raise UserError("cannot undo")
        self._replay(self.moves[:-1])

    def showboard(self) -> str:
        return "\n" + self.episode.text()

    def final_score(self) -> str:
        go: Any = self.task.simulator
        return result_text(float(go.lead(self.episode.position.state)))

    def time_settings(self, main: str, period: str, stones: str) -> None:
        has_no_limit = float(period) > 0 and not int(stones)
        self.timing = (float(period), int(stones), math.inf if has_no_limit else float(main))
        self.clocks = [_Clock(*self.timing), _Clock(*self.timing)]
        self._add_quicker()

    def time_left(self, colour: str, seconds: str, stones: str) -> None:
        clock = self.clocks[_COLOURS[colour.lower()]]
        clock.left, clock.due = float(seconds), int(stones)

    def answers(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if not (words := line.lstrip("\ufeff").partition("#")[0].split()):
                continue
            number = words.pop(0) if words[0].isdigit() and words[1:] else ""
            try:
                if (command := words[0].lower()) not in _COMMANDS:
                    raise UserError("unknown command")
                method: Callable[..., str | None] = getattr(self, command)
                yield f"={number} {method(*words[1:]) or ''}\n"
            except UserError as error:
                yield f"?{number} {' '.join(str(error).split())}\n"
            except (TypeError, ValueError, KeyError):
                yield f"?{number} syntax error\n"
            if command == "quit":
                return
