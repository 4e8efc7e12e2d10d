"""Sokoban levels on the host: the usual text format, and their exact solution."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from muzero.core.errors import UserError
from muzero.core.files import read_text
from muzero.envs.builtin.puzzles.puzzle import TooLarge

LARGEST = 32
MOST_STATES = 1_000_000
_FLOOR = " -_"
_SIGNS = set("#@+$*." + _FLOOR)
_TITLE = re.compile(r"[^\W\d_]{2}|^\s*;|^\s*#\s*\d+\.?$")
_RUN = re.compile(r"(?<!\d)(\d{1,4})(?:\(([^()\d]+)\)|([^\d()]))")


class Level(NamedTuple):
    """Each is [rows, columns] bool. The outermost cells are all walls."""

    walls: Any
    goals: Any
    boxes: Any
    player: Any


def text_of(level: Level) -> str:
    walls, goals, boxes, player = map(np.asarray, level)
    kinds = np.where(walls, 6, goals + 2 * boxes + 4 * player)
    return "\n".join("".join(" .$*@+#"[kind] for kind in row) for row in kinds)


def _parsed(lines: list[str]) -> Level:
    if odd := sorted(set("".join(lines)) - _SIGNS):
        raise UserError(f"{odd[0]!r} is none of # @ + $ * . and space")
    if max(len(lines), width := max(map(len, lines))) > LARGEST:
        raise UserError(f"it is larger than {LARGEST} × {LARGEST}")
    grid = np.array([list(line.ljust(width)) for line in lines])
    walls, goals, boxes, player = (np.isin(grid, list(x)) for x in ("#", ".*+", "$*", "@+"))
    if player.sum() != 1:
        raise UserError(f"it has {player.sum()} players, and needs one")
    if boxes.sum() != goals.sum():
        raise UserError(f"it has {boxes.sum()} boxes and {goals.sum()} goals")
    if (boxes == goals).all():
        raise UserError("no box is off its goal")
    # Imported late, since it takes a while and few runs read levels.
    from scipy import ndimage

    inside = ndimage.binary_propagation(player, mask=~walls)
    if inside.sum() != inside[1:-1, 1:-1].sum():
        raise UserError("the walls do not enclose the player")
    if ((boxes != goals) & ~inside).any():
        raise UserError("it cannot be solved: a box or a goal is walled off")
    return Level(~inside, goals & inside, boxes & inside, player)


def _is_row(line: str) -> bool:
    """A faulty row counts as one too, so that it is refused and not skipped."""
    if "|" in line and line.count("#") > 1:
        return True
    return "#" in line and not _TITLE.search(line)


def _rows(line: str) -> list[str]:
    """Run lengths are undone: 3# is ###, 2(#-) is #-#-, and | ends a row."""

    def repeated(run: re.Match[str]) -> str:
        return (run[2] or run[3]) * min(int(run[1]), LARGEST + 1)

    while len(line) <= (LARGEST + 1) ** 2 and (longer := _RUN.sub(repeated, line)) != line:
        line = longer
    return line.removesuffix("|").split("|")


def _groups(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The first line and the rows of each level."""
    first, rows = 0, list[str]()
    for number, line in enumerate([*map(str.rstrip, read_text(path).split("\n")), ""], 1):
        if is_row := _is_row(line):
            first, rows = first if rows else number, rows + _rows(line)
        if rows and (not is_row or ("|" in line and not line.endswith("|"))):
            while all(row.startswith("\t") for row in rows):
                rows = [row[1:] for row in rows]
            yield first, rows
            rows = []


def read_levels(path: Path, states: int = 20_000) -> list[tuple[Level, int | None]]:
    """Each level, with its shortest solution if a search of so many `states` finds that.

    Any line that is not a row of a level, such as a title, separates two of them. A level is
    refused if that search proves that it has no solution.
    """
    levels: list[tuple[Level, int | None]] = []
    for number, rows in _groups(path):
        try:
            levels.append((level := _parsed(rows), shortest(level, states)))
        except TooLarge:
            levels.append((level, None))
        except UserError as error:
            raise UserError(f"{path}, the level at line {number}: {error}") from None
    if not levels:
        raise UserError(f"{path} holds no Sokoban level")
    return levels


def stacked(levels: list[Level]) -> Level:
    """[N, rows, columns] Smaller levels are filled up with walls."""
    shape = np.max([level.walls.shape for level in levels], 0)
    planes = np.zeros((4, len(levels), *shape), bool)
    planes[0] = True
    for i, level in enumerate(levels):
        planes[:, i, : level.walls.shape[0], : level.walls.shape[1]] = level
    return Level(*planes)


def _alive(floor: set[int], goals: set[int], steps: tuple[int, ...]) -> set[int]:
    """The cells from which a lone box can still reach a goal."""
    queue = list(goals)
    for cell in queue:
        queue += [
            cell + d for d in steps if {cell + d, cell + 2 * d} <= floor and cell + d not in queue
        ]
    return set(queue)


def shortest(level: Level, states: int = MOST_STATES) -> int:
    """The fewest moves, by breadth-first search."""
    walls, *rest = map(np.asarray, level)
    floor, goals, boxes, (player,) = (set(np.flatnonzero(x).tolist()) for x in (~walls, *rest))
    steps = (-walls.shape[1], walls.shape[1], -1, 1)
    alive, goal = _alive(floor, goals, steps), sum(1 << cell for cell in goals)
    newest = {(player, sum(1 << cell for cell in boxes))}
    seen, moves = set(newest), 0
    while all(placed != goal for _, placed in newest):
        reached = set()
        for (at, placed), step in itertools.product(newest, steps):
            near, far = at + step, at + 2 * step
            if near in floor and not placed >> near & 1:
                reached.add((near, placed))
            elif near in floor and far in alive and not placed >> far & 1:
                reached.add((near, placed ^ 1 << near ^ 1 << far))
        newest, moves = reached - seen, moves + 1
        seen |= newest
        if not newest:
            raise UserError("it cannot be solved")
        if len(seen) > states:
            raise TooLarge(f"a level is too large to solve exactly: it has over {states:,} states")
    return moves
