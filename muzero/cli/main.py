"""The `muzero` command. Each subcommand parses its arguments, calls one function and prints."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import muzero
from muzero.cli import experiments, show
from muzero.cli.calling import Json, Trust, answer, call
from muzero.core.errors import UserError
from muzero.core.files import fresh_folder
from muzero.core.progress import say
from muzero.core.trust import trusting

app = typer.Typer(
    help="Planning with learned models, from minimax to MuZero.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Planner = Annotated[str, Argument(help="NAME_OR_RUN[:key=value,...], such as uct:simulations=200.")]
Env = Annotated[str | None, Option(help="The environment; by default the run's own.")]
Seed = Annotated[int, Option(help="Fixes start states and the planners' random choices.")]
Positions = Annotated[Path | None, Option(help="A file with one position a line.")]


def _version(asked: bool) -> None:
    if asked:
        print(f"muzero {muzero.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def train(
    config: Annotated[str, Argument(help="A preset (see `muzero list`) or a TOML file.")],
    seed: Annotated[int | None, Option(help="By default the config's.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder; by default runs/NAME-SEED.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a config key. May be repeated."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    coordinator: Annotated[
        str | None,
        Option(help="For a run across hosts: HOST:PORT of process 0, or auto under Slurm."),
    ] = None,
    processes: Annotated[int | None, Option(help="With --coordinator: how many there are.")] = None,
    process_id: Annotated[int | None, Option(help="With --coordinator: this one, from 0.")] = None,
    json: Json = False,
    trust: Trust = False,
) -> None:
    """Train an agent."""
    from muzero.config.loading import parse_assignments
    from muzero.runs.process import join_hosts

    if coordinator:
        join_hosts(coordinator, processes, process_id)
    elif processes is not None or process_id is not None:
        raise UserError("--processes and --process-id need --coordinator")
    overrides = parse_assignments(assignments or [])
    options = {"seed": seed, "overrides": overrides, "resume": resume, "trust": trust, "json": json}
    answer(muzero.train, show.training, config=config, out=out, **options)


@app.command("eval")
def evaluate(
    planner: Planner,
    env: Env = None,
    episodes: Annotated[int, Option(help="Episodes or games to play.")] = 20,
    seed: Seed = 0,
    opponent: Annotated[str | None, Option(help="In a game; by default random.")] = None,
    seat: Annotated[str, Option(help="In a game: both (each in turn), first or second.")] = "both",
    opening: Annotated[int, Option(help="Random moves at the start of each episode.")] = 0,
    gif: Annotated[Path | None, Option(help="Record the first episode in this file.")] = None,
    json: Json = False,
    html: Annotated[
        Path | None, Option(help="Show the first episode's searches in this file.")
    ] = None,
    sgf: Annotated[Path | None, Option(help="Save each game of Go in this folder.")] = None,
    trust: Trust = False,
) -> None:
    """Play episodes with a planner, and report its return."""
    answer(muzero.evaluate, lambda row: show.planners([row]), **locals())


@app.command()
def record(
    planner: Planner,
    out: Annotated[Path, Option(help="A new folder for the dataset.")],
    env: Env = None,
    episodes: Annotated[int, Option(help="Episodes or games to play.")] = 100,
    seed: Seed = 0,
    opponent: Annotated[str | None, Option(help="In a game; by default the same planner.")] = None,
    random_moves: Annotated[float, Option(help="Share of the moves made at random.")] = 0.0,
    json: Json = False,
    trust: Trust = False,
) -> None:
    """Write a planner's episodes as a Minari dataset."""
    answer(muzero.record, show.recorded, **locals())


@app.command()
def compare(
    planners: Annotated[
        list[str] | None, Argument(help="By default a line-up that suits the environment.")
    ] = None,
    env: Env = None,
    episodes: Annotated[int, Option(help="For each planner; in a game, for each pair.")] = 20,
    seed: Seed = 0,
    opening: Annotated[
        int | None, Option(help="Random first moves; by default 2 in a game.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="For the plot and data; by default runs/compare-ENV.")
    ] = None,
    json: Json = False,
    trust: Trust = False,
) -> None:
    """Compare planners on the same start states, or in a round robin."""
    out, planners = out or fresh_folder(f"compare-{env or 'runs'}"), planners or []
    answer(muzero.compare, show.planners, **locals())
    say(f"The plot is {out / 'compare.png'}")


@app.command()
def analyze(
    planner: Planner,
    env: Env = None,
    moves: Annotated[str | None, Option(help='The moves so far, such as 4453 or "b2 a1".')] = None,
    positions: Positions = None,
    tree: Annotated[Path | None, Option(help="Draw the search in this SVG or HTML file.")] = None,
    seed: Seed = 0,
    json: Json = False,
    trust: Trust = False,
) -> None:
    """Give the best move, the value and each move's statistics."""
    from muzero.api.commands import analyses

    reports = analyses(planner, env, moves, positions, tree, seed)
    with trusting(trust):
        while report := call(next, reports, None):
            show.result(report, json, show.analysis if positions is None else show.verdict)


@app.command()
def grade(
    planner: Planner,
    env: Env = None,
    positions: Positions = None,
    seed: Seed = 0,
    json: Json = False,
    episodes: Annotated[
        int | None, Option(help="Puzzles to solve; by default 100, or all of a file.")
    ] = None,
    trust: Trust = False,
) -> None:
    """Count a planner's mistakes or the puzzles that it solves, or give its NashConv."""
    answer(muzero.grade, show.grades, **locals())


@app.command()
def check(env: Annotated[str, Option(help="The environment.")], json: Json = False) -> None:
    """Play a few random episodes of an environment, and say what they show."""
    answer(muzero.check_env, show.survey, **locals())


@app.command()
def play(
    planner: Planner,
    env: Env = None,
    second: Annotated[bool, Option("--second", help="Let the planner start.")] = False,
    seed: Seed = 0,
    trust: Trust = False,
) -> None:
    """Play a game against a planner."""
    from muzero.runs.process import cache_compilations

    cache_compilations()
    muzero.play(planner, env, second=second, seed=seed, trust=trust)


@app.command()
def gtp(planner: Planner, env: Env = None, trust: Trust = False) -> None:
    """Play Go by the Go Text Protocol, on standard input and output."""
    from muzero.api.gtp import GtpServer

    with trusting(trust):
        answers = call(GtpServer, planner, env).answers(sys.stdin)
        while reply := call(next, answers, None):
            print(reply, flush=True)


@app.command()
def export(
    run: Annotated[str, Argument(help="A trained run.")],
    out: Annotated[Path, Option(help="FILE.onnx")],
    json: Json = False,
    trust: Trust = False,
) -> None:
    """Write a run's network as ONNX, with a second file for MuZero's dynamics."""
    answer(muzero.export, lambda files: print("Wrote", " and ".join(files)), **locals())


@app.command()
def diagnose(
    run: Annotated[str, Argument(help="A MuZero run, such as runs/cp or pretrained/cartpole.")],
    out: Annotated[
        Path | None, Option(help="For the report; by default runs/diagnose-NAME.")
    ] = None,
    env: Env = None,
    episodes: Annotated[
        int | None, Option(help="For each point; by default up to 10, or 100 games.")
    ] = None,
    seed: Seed = 0,
    depth: Annotated[int, Option(help="Steps imagined along the agent's own play.")] = 10,
    most_simulations: Annotated[int, Option(help="The end of the scaling curves.")] = 1000,
    opponent: Annotated[
        str | None, Option(help="In a game; by default the run's monitor.opponent.")
    ] = None,
    json: Json = False,
    trust: Trust = False,
) -> None:
    """Show what a learned model gets wrong, and what that costs."""
    out = out or fresh_folder(f"diagnose-{Path(run).name}")
    answer(muzero.diagnose, show.diagnosis, **locals())
    say(f"The report is {out / 'report.html'}")


for _command in (
    experiments.experiment,
    experiments.report,
    experiments.reproduce,
    experiments.tune,
):
    app.command()(_command)


@app.command("list")
def list_names(json: Json = False) -> None:
    """List presets, environments, planners and pretrained runs."""
    show.result(muzero.available(), json, show.names)


class _Terminated(KeyboardInterrupt):
    number = signal.SIGTERM


def _terminate(*_: Any) -> None:
    raise _Terminated


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    # Typer would swallow a KeyboardInterrupt, and with it what a stopped run has to say.
    command = typer.main.get_command(app)
    invoke = command.invoke

    def guarded(context: Any) -> Any:
        try:
            return invoke(context)
        except (UserError, OSError) as error:
            say(f"error: {error}")
            raise typer.Exit(2) from None
        except KeyboardInterrupt as stop:
            say(str(stop) or "stopped")
            raise typer.Exit(128 + getattr(stop, "number", signal.SIGINT)) from None

    command.invoke = guarded  # type: ignore[method-assign,assignment]
    command(prog_name="muzero")
