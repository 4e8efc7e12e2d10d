"""Any program that speaks the Go Text Protocol, as a planner for Go or Othello."""

import queue
import shlex
import subprocess
import threading
import weakref

from pydantic import Field

from muzero.core.errors import UserError
from muzero.core.settings import Settings
from muzero.core.types import Position, Task
from muzero.envs.builtin.go import Go
from muzero.envs.builtin.square import SquareGame
from muzero.planners.base import Decision, Planner, Resignation

COLOURS = ("black", "white")


class GtpSettings(Settings):
    program: str = Field(min_length=1)
    """The command that starts it, such as `gnugo --mode gtp`. No shell reads it."""
    patience: float = Field(default=120.0, gt=0, le=86_400)
    """Seconds to wait for each answer."""


def _end(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.wait()


class Engine:
    def __init__(self, settings: GtpSettings) -> None:
        self.settings, self.lines = settings, queue.SimpleQueue[str]()
        try:
            self.process = subprocess.Popen(
                shlex.split(settings.program),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        except (OSError, ValueError, IndexError) as error:
            raise self.fault(f"cannot be started: {error}") from None
        weakref.finalize(self, _end, self.process)
        threading.Thread(target=self._read, args=(self.process, self.lines), daemon=True).start()

    @staticmethod
    def _read(process: subprocess.Popen[str], lines: queue.SimpleQueue[str]) -> None:
        """Gives each answer, and an empty one at the end. Any other output is left out."""
        for line in process.stdout or ():
            if line.startswith(("=", "?")):
                lines.put(line.strip())
        lines.put("")

    def fault(self, what: str) -> UserError:
        return UserError(f"the engine {self.settings.program!r} {what}")

    def ask(self, command: str) -> str:
        """The first line of the answer."""
        try:
            print(command, file=self.process.stdin, flush=True)
            answer = self.lines.get(timeout=self.settings.patience)
        except BrokenPipeError:
            answer = ""
        except queue.Empty:
            _end(self.process)
            raise self.fault(
                f"did not answer {command!r} in {self.settings.patience:g} s"
            ) from None
        if not answer.startswith("="):
            raise self.fault(
                f"{'refused' if answer else 'died at'} {command!r} {answer[:80]}".strip()
            )
        return answer[1:].strip()


class GtpPlanner(Planner):
    def __init__(self, task: Task, settings: GtpSettings) -> None:
        super().__init__(task)
        if not isinstance(task.simulator, SquareGame):
            raise UserError(f"a GTP engine plays go or othello, not {task.name}")
        self.game, self.engine, self.told = task.simulator, Engine(settings), 0
        self.actions = {task.action_name(action): action for action in range(task.num_actions)}
        self.engine.ask(f"boardsize {self.game.rows}")
        if isinstance(self.game, Go):
            self.engine.ask(f"komi {self.game.komi:g}")
        self.reset()

    def reset(self, seed: int = 0) -> None:
        self.engine.ask("clear_board")
        self.told = 0  # moves that the engine knows of

    def compile(self, position: Position) -> None:
        """It needs no warm-up."""

    def plan(self, position: Position) -> Decision:
        if (time := position.time or 0) - self.told > len(position.actions):
            raise self.engine.fault(f"cannot join a game after over {len(position.actions)} moves")
        # Othello's engines pass by themselves.
        is_go, passing = isinstance(self.game, Go), self.game.passing
        for ply in range(self.told, time):
            if (action := int(position.actions[time - 1 - ply])) != passing or is_go:
                self.engine.ask(f"play {COLOURS[ply % 2]} {self.task.action_name(action)}")
        self.told = time + 1
        if position.legal[passing] and not is_go:
            return Decision(passing, None, 0, {}, {})
        if (move := self.engine.ask(f"genmove {COLOURS[time % 2]}").lower()) == "resign":
            raise Resignation(f"the engine {self.engine.settings.program!r} resigns")
        if move not in self.actions or not position.legal[self.actions[move]]:
            raise self.engine.fault(f"played the illegal move {move[:20]!r}")
        return Decision(self.actions[move], None, 0, {}, {})
