"""The built-in environments by name, each with its options."""

from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from muzero.core.env import Env
from muzero.core.errors import UserError
from muzero.core.settings import AnyCase, Seed, Settings
from muzero.envs.builtin.cartpole import CartPole, CartPoleWithoutVelocities
from muzero.envs.builtin.connect_four import ConnectFour
from muzero.envs.builtin.cue import Cue
from muzero.envs.builtin.deepsea import DeepSea
from muzero.envs.builtin.game_2048 import Game2048
from muzero.envs.builtin.go import Go
from muzero.envs.builtin.hex import Hex
from muzero.envs.builtin.othello import Othello
from muzero.envs.builtin.pendulum import Pendulum
from muzero.envs.builtin.pig import Pig
from muzero.envs.builtin.puzzles.cube import Cube
from muzero.envs.builtin.puzzles.levels import read_levels
from muzero.envs.builtin.puzzles.slide import Slide
from muzero.envs.builtin.puzzles.sokoban import ListedSokoban, RandomSokoban
from muzero.envs.builtin.tictactoe import TicTacToe


class Options(Settings):
    @abstractmethod
    def make(self) -> Env: ...


def _with_no_options(kind: type[Env]) -> type[Options]:
    class NoOptions(Options):
        def make(self) -> Env:
            return kind()

    return NoOptions


class _CartPole(Options):
    velocities: bool = True
    """False hides both."""
    start: Annotated[Literal["narrow", "wide"], AnyCase] = "narrow"
    """`wide` is ±(2 m, 1.5 m/s, 0.15 rad, 1.5 rad/s), from where recovery may be impossible."""
    length: float = Field(default=0.5, gt=0, description="Half of the pole, in metres.")
    mass: float = Field(default=0.1, gt=0, description="Of the pole, in kilograms.")
    force: float = Field(default=10.0, gt=0, description="Of a push, in newtons.")

    def make(self) -> Env:
        kind = CartPole if self.velocities else CartPoleWithoutVelocities
        return kind(self.start == "wide", self.length, self.mass, self.force)


class _Hex(Options):
    size: int = Field(default=5, description="2 to 13. The first player joins top to bottom.")
    swap: bool = Field(default=False, description="The swap rule.")

    def make(self) -> Env:
        return Hex(self.size, self.swap)


class _Go(Options):
    size: int = Field(default=9, ge=2, le=19, description="Rows and columns.")
    komi: float = Field(default=7.5, ge=-400, le=400, description="Points that White gets.")
    margin: float = Field(default=0.0, ge=0, lt=1)
    """This share of the reward grows with the lead in points, which helps learning."""

    def make(self) -> Env:
        return Go(self.size, self.komi, self.margin)


class _Pig(Options):
    goal: int = Field(default=100, description="The moves are `roll` and `hold`.")

    def make(self) -> Env:
        return Pig(self.goal)


class _Cube(Options):
    scramble: int | None = Field(default=None, ge=1, le=1000)
    """Start at most this many moves from the goal, and not from a uniformly drawn state."""

    def make(self) -> Env:
        return Cube(self.scramble or 0)


class _Slide(_Cube):
    size: int = Field(default=3, ge=2, le=6, description="Shortest solutions are known up to 3.")

    def make(self) -> Env:
        return Slide(self.size, self.scramble or 0)


class _Sokoban(_Cube):
    size: int = Field(default=7, ge=5, le=16, description="With the outer walls.")
    boxes: int = Field(default=2, ge=1, description="And as many goals.")
    split: Annotated[Literal["train", "test"], AnyCase] = "train"
    """Which rooms."""
    shortest: int | None = Field(default=None, ge=1)
    """A fixed list of 1,000 test levels that take at least this many moves."""
    levels: str = Field(default="", description="A file of levels. `grade` plays each once.")

    def make(self) -> Env:
        if self.levels:
            if others := sorted(self.model_fields_set - {"levels"}):
                raise UserError(
                    f"{others[0]} is for new levels, and levels= reads them from a file"
                )
            return ListedSokoban(read_levels(Path(self.levels).expanduser()))
        if self.shortest and self.split == "train" and "split" in self.model_fields_set:
            raise UserError("shortest picks levels with the solver, so it gives test levels only")
        made = RandomSokoban(self.size, self.boxes, self.scramble or 0, self.split == "test")
        return made.taking(self.shortest) if self.shortest else made


class _DeepSea(Options):
    size: int = Field(default=20, ge=2, le=200, description="The best return is 0.99.")
    mapping: Seed = 0
    """Seeds which action goes right in each cell."""

    def make(self) -> Env:
        return DeepSea(self.size, self.mapping)


class _Cue(Options):
    delay: int = Field(default=50, ge=1, le=10_000)
    """Steps from one of two cues to the move that earns 1 for naming it."""

    def make(self) -> Env:
        return Cue(self.delay)


BUILT_IN: dict[str, type[Options]] = {
    "cartpole": _CartPole,
    "pendulum": _with_no_options(Pendulum),
    "tictactoe": _with_no_options(TicTacToe),
    "connect-four": _with_no_options(ConnectFour),
    "hex": _Hex,
    "go": _Go,
    "othello": _with_no_options(Othello),
    "pig": _Pig,
    "2048": _with_no_options(Game2048),
    "cube": _Cube,
    "slide": _Slide,
    "sokoban": _Sokoban,
    "deepsea": _DeepSea,
    "cue": _Cue,
}
