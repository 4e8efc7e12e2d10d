"""Games of Go as SGF files."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sgfmill import sgf

from muzero.core.errors import UserError
from muzero.core.files import write_atomically
from muzero.core.types import LONGEST_HISTORY, Task
from muzero.envs.builtin.go import Go
from muzero.evaluation.episodes import Player, Turn


def result_text(lead: float) -> str:
    return f"{'B' if lead > 0 else 'W'}+{abs(lead):g}" if lead else "0"


class SgfFolder:
    """Each game gets the first free number, so none is overwritten."""

    def __init__(self, folder: Path, task: Task, opening: int) -> None:
        if not isinstance(task.simulator, Go):
            raise UserError(f"SGF files are for go, not {task.name}")
        if opening > LONGEST_HISTORY:
            raise UserError(f"an SGF file can hold an opening of at most {LONGEST_HISTORY} moves")
        self.go = task.simulator
        paths = (folder / f"game-{number:03}.sgf" for number in itertools.count(1))
        self.paths = (path for path in paths if not path.exists())

    def __call__(self, seats: Sequence[Player], turns: list[Turn], returns: np.ndarray) -> None:
        go, game = self.go, sgf.Sgf_game(self.go.rows)
        result = f"{'BW'[returns.argmax()]}+R"
        if turns and turns[-1][2].over:
            result = result_text(float(go.lead(turns[-1][2].position.state)))
        about = {"KM": go.komi, "RU": "Chinese", "PB": seats[0].name, "PW": seats[1].name}
        for name, value in (about | {"RE": result}).items():
            game.get_root().set(name, value)
        opening = turns[0][0].actions[::-1] if turns else ()
        for ply, action in enumerate([*opening, *(action for _, action, _ in turns)]):
            row, column = divmod(int(action), go.columns)
            cell = None if action == go.passing else (go.rows - 1 - row, column)
            game.extend_main_sequence().set_move("bw"[ply % 2], cell)
        write_atomically(next(self.paths), game.serialise())
