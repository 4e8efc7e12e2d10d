"""Moves and positions as people type them."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muzero.core.errors import UserError, about
from muzero.core.files import read_text
from muzero.core.types import Position, Task
from muzero.envs.builtin.connect_four import ConnectFour

MOST_LINES = 1_000_000
_LONGEST_LINE = 100_000
_SEPARATORS = re.compile(r"[\s,;\"']+")
# A spreadsheet's #REF! or #N/A stands where a position was lost, and is no comment.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")
_HEADERS = ("moves", "position", "positions", "game", "games")
# Stands between moves and scores, once a header has told them apart.
_SCORES = " = "


class Case(NamedTuple):
    """A position to be asked about."""

    moves: str
    position: Position
    score: float | None = None  # exact, where it is known
    scores: np.ndarray | None = None  # [A] the exact score after each move; NaN where illegal
    seat: int = 0  # of the player to move


class Notation:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.actions = {task.action_name(a).lower(): a for a in range(task.num_actions)}
        self.compact = isinstance(task.simulator, ConnectFour)
        self.cells = "a1" in self.actions
        self.episode = task.open()

    def words(self, text: str) -> Iterator[str]:
        """The moves one by one. Where names cannot be mistaken, they need no space between them."""
        text = re.sub(r"\b([a-z])[\s,]+(?=\d)", r"\1", text.lower()) if self.cells else text.lower()
        for word in filter(None, _SEPARATORS.split(text)):
            parts = list(word) if self.compact else re.findall(r"[a-z]\d+|swap", word)
            yield from parts if word not in self.actions and "".join(parts) == word else [word]

    def action(self, word: str, position: Position) -> int:
        if not self.actions:
            raise UserError(f"{self.task.name} has {self.task.actions}, which have no notation")
        if word not in self.actions:
            names = list(self.actions)
            raise UserError(
                f"cannot read the move {word[:40]!r}: moves go from {names[0]} to {names[-1]}"
            )
        if not np.asarray(position.legal)[self.actions[word]]:
            raise UserError(f"the move {word!r} is illegal here")
        return self.actions[word]

    def follow(self, text: str, seed: int = 0) -> tuple[list[int], Position | None, int]:
        """The actions, the position after them or None if the game is over, and who moves there."""
        actions: list[int] = []
        seat = int(self.episode.reset(seed).mover or 0)
        position: Position | None = self.episode.position
        for number, word in enumerate(self.words(text), 1):
            if position is None:
                raise UserError(f"move {number}, {word[:40]!r}, comes after the end of the game")
            try:
                actions.append(self.action(word, position))
            except UserError as error:
                raise UserError(f"{error} (move {number})") from None
            outcome = self.episode.step(actions[-1])
            position = None if outcome.over else outcome.position
            seat = outcome.next_seat(seat)
        return actions, position, seat

    def case(self, text: str, seed: int = 0) -> Case:
        actions, position, seat = self.follow(text, seed)
        if position is None:
            raise UserError("the game is already over in this position")
        return Case(self.write(actions), position, seat=seat)

    def write(self, actions: list[int]) -> str:
        return ("" if self.compact else " ").join(map(self.task.action_name, actions))

    def line(self, text: str, seed: int = 0) -> Case:
        """A line of a positions file, which for Connect Four may go on with scores."""
        moves, fields = self._moves_and_scores(text)
        case = self.case(moves, seed)
        if not fields:
            return case
        if not self.compact or len(fields) not in (1, 8):
            raise UserError("scores are for Connect Four: the position's, or that and seven more")
        try:
            scores = np.array([np.nan if x == "-" else int(x) for x in fields], float)
        except ValueError:
            raise UserError(f"cannot read the scores {' '.join(fields)[:60]!r}") from None
        if len(scores) == 1:
            return case._replace(score=scores[0])
        if (np.isnan(scores[1:]) == np.asarray(case.position.legal)).any():
            raise UserError("the scores must have '-' for the full columns, and for no other")
        if scores[0] != np.nanmax(scores[1:]):
            raise UserError("the position's score is not the best of its seven columns")
        return case._replace(scores=scores[1:])

    def _moves_and_scores(self, text: str) -> tuple[str, list[str]]:
        if _SCORES in text:
            moves, _, scores = text.partition(_SCORES)
            return moves, _fields(scores)
        fields = _fields(text)
        # Single digits all along are spaced moves, unless one of them cannot be a column.
        spaced = all(field in self.actions for field in fields)
        has_score = len(fields) == 2 and re.fullmatch(r"[+-]?(1?\d|2[01])", fields[1])
        if self.compact and not spaced and (has_score or len(fields) == 9):
            return fields[0], fields[1:]
        return text, []


def _fields(text: str) -> list[str]:
    return [field for field in _SEPARATORS.split(text) if field]


def _by_header(header: str, text: str) -> str:
    """A row as its header explains it: the moves, then the cells from a column `score` onwards."""
    delimiter = next((mark for mark in ",;\t" if mark in header), " ")
    names, cells = (
        [
            cell.strip()
            for cell in next(csv.reader([row], delimiter=delimiter, skipinitialspace=True))
        ]
        for row in (header.lower(), text)
    )
    if len(names) < 2 or len(cells) > len(names):
        return text
    moves = next((cell for name, cell in zip(names, cells, strict=False) if name in _HEADERS), "")
    first = next((i for i, name in enumerate(names) if name.startswith("score")), len(names))
    scores = " ".join(cells[first : first + (8 if len(names) >= first + 8 else 1)]).strip()
    return (moves or '""') + (_SCORES + scores if scores else "")


def position_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The place and text of each line, less blank ones, comments and a header."""
    lines = read_text(path).split("\n")
    if len(lines) > MOST_LINES + 1:
        raise UserError(f"{path} is over the limit of {MOST_LINES:,} lines")
    found, header = False, ""
    for number, line in enumerate(lines, 1):
        text = _COMMENT.split(line)[0].strip()
        fields, place = _fields(text.lower()), f"{path}, line {number}"
        if fields and not found and {*fields} & {*_HEADERS}:
            header = text
        elif fields or '""' in text:  # A pair of quotes is the start position.
            found = True
            if len(text) > _LONGEST_LINE:
                raise UserError(f"{place} is over the limit of {_LONGEST_LINE:,} characters")
            yield place, _by_header(header, text) if header else text
    if not found:
        raise UserError(f"{path} holds no moves")


def read_positions(path: Path, task: Task, seed: int = 0) -> list[Case]:
    if task.simulator is None and task.num_players == 1:
        raise UserError(f"a positions file needs a game or a JAX environment, not {task.name}")
    notation, cases = Notation(task), []
    for place, text in position_lines(path):
        with about(place):
            cases.append(notation.line(text, seed))
    return cases


def read_games(path: Path, task: Task) -> list[list[int]]:
    """The actions of each game, finished or not."""
    notation, games = Notation(task), []
    for place, text in position_lines(path):
        with about(place):
            games.append(notation.follow(text.partition(_SCORES)[0])[0])
    return games
