"""From the TOML that a person writes to a checked plan."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from muzero.assembly.build import doubts, make_trainer
from muzero.assembly.parts import Parts
from muzero.assembly.policy import make_policy
from muzero.config.loading import dotted, load_config
from muzero.config.schema import Config
from muzero.core import trust
from muzero.core.errors import SettingError, UserError, about
from muzero.core.files import LARGEST_TEXT, check_version, read_toml
from muzero.core.progress import warn_once
from muzero.core.settings import is_users
from muzero.envs.builtin.puzzles.puzzle import Puzzle
from muzero.envs.names import make_task
from muzero.evaluation.grading import every_case, make_judge
from muzero.evaluation.positions import Notation, position_lines
from muzero.experiments.spec.datasets import missing
from muzero.experiments.spec.plan import (
    Measure,
    Plan,
    Report,
    Variant,
    as_on_a_node,
    check_report,
    read_plan,
)
from muzero.experiments.spec.schema import (
    MOST_RUNS,
    MOST_VARIANTS,
    SOURCE_VERSION,
    Choice,
    Source,
    Table,
    lowered,
    names_of,
    points_of,
)
from muzero.runs import agents, planner_names
from muzero.runs.monitor import Monitor
from muzero.runs.planner_names import opponent_for
from muzero.runs.train import first_weights


class _Resolver:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.gpus = 0  # of a job, where it runs on another machine
        self.unmade: set[str] = set()  # datasets that are made only when the jobs start
        self.runs: dict[str, Config] = {}
        self.variants: list[Variant] = []
        # For each key: why and where it does not apply, or None if it does.
        self.idle: dict[str, tuple[str, str] | None] = {}

    def beside(self, name: str) -> str:
        """A file next to the experiment, if there is one, else the name as it is."""
        return str(nearby) if (nearby := self.path.parent / name).is_file() else name

    def expand(self, top: Source, own: Choice) -> list[tuple[Choice, Table, Table]]:
        """Each variant of one [[variant]] table: the merged choice, its grid point and its play."""
        if own.preset and own.planner:
            raise SettingError("planner", "give a preset to train or a planner, not both")
        # A baseline planner in a training experiment takes none of the preset's keys, and
        # conversely.
        other_kind = (own.planner and top.preset) or (own.preset and top.planner)
        base = Choice(env=top.env, measure=top.measure) if other_kind else top
        planner = own.planner or ("" if own.preset else base.planner)
        choice = Choice(
            name=own.name or own.planner or Path(own.preset).stem,
            preset="" if planner else own.preset or base.preset,
            planner=planner,
            env=own.env or base.env,
            set=dotted(base.set) | dotted(own.set),
            measure=base.measure | own.measure,
        )
        if not (choice.preset or choice.planner):
            raise UserError("name a preset to train, or a planner")
        if choice.planner and own.play:
            raise SettingError("play", "play is for trained runs. Use set or grid for a planner")
        play = {} if choice.planner else own.play or base.play
        shared = {key: v for key, v in dotted(base.grid).items() if key not in dotted(own.set)}
        plays = [
            p for grid in (play if isinstance(play, list) else [play]) for p in points_of(grid)
        ]
        points = points_of(shared | dotted(own.grid))
        if len(points) * len(plays) > MOST_VARIANTS:
            raise UserError(f"grid and play give over {MOST_VARIANTS} variants, which is the limit")
        return [(choice, point, p) for point in points for p in plays or [{}]]

    def add(self, choice: Choice, point: Table, play: Table, default_env: str, within: str) -> None:
        values, names = choice.set | point, names_of(choice, point, play)
        env = str(values.pop("env", choice.env))
        with about(self.path, within):
            if "seed" in values:
                raise SettingError("seed", "seeds are set by `seeds`, at the top of the file")
            if any(v.name == names["name"] for v in self.variants):
                raise SettingError("name", f"two variants are called {names['name']!r}")
            if choice.preset:
                config = load_config(
                    self.beside(choice.preset), values | ({"env": env} if env else {}), False
                )
                self._note(values, config, within)
                env, chosen = (
                    config.env,
                    self._trained(config, names_of(choice, point, {})["name"], play),
                )
            measure = self._measure(choice.measure, env or default_env, choice.planner)
            if choice.planner:
                chosen = _fixed(choice.planner, values, measure.env)
            elif measure.env != env:
                with about("measure.env"):
                    agents.fitted_policy(config, make_task(measure.env), "this variant", True)
        self.variants.append(Variant(**names, **chosen, measure=measure))

    def _note(self, keys: Iterable[str], config: Config, within: str) -> None:
        """A key that several variants share need apply to only one of them."""
        for key in keys:
            if key not in config.origin.refused:
                self.idle[key] = None
            else:
                self.idle.setdefault(key, (config.origin.refused[key], within))

    def require_all_apply(self) -> None:
        for key, found in self.idle.items():
            if found:
                with about(self.path, found[1]):
                    raise SettingError(key, found[0])

    def _trained(self, config: Config, name: str, play: Table) -> Table:
        known = [run for run, other in self.runs.items() if other == config]
        if not known:
            if config.data not in self.unmade:
                check_run(config, self.gpus)
            self.runs[name := name + "+" * (name in self.runs)] = config
        trust.grant(play)
        playing = agents.with_options(config, play)
        self._note([f"search.{key}" for key in play], playing, "")
        search = playing.search
        if play and (
            search.truth != "none"
            or search.rollout_weight
            or is_users(search.planner)
            or is_users(search.rule)
            or is_users(search.backup)
        ):
            make_policy(playing, make_task(config.env))
        return {
            "run": known[0] if known else name,
            "options": planner_names.spelled_out(config, play),
        }

    def _measure(self, table: Table, env: str, planner: str) -> Measure:
        if isinstance(file := table.get("positions"), str):
            table = table | {
                "positions": [text for _, text in position_lines(Path(self.beside(file)))]
            }
        measure = Measure.parse(table)
        with about("env"):
            task = planner_names.choose_task(measure.env or env or None, planner)
        with about("opponent"):
            opponent_for(task, measure.opponent)
        opponent = measure.opponent and planner_names.resolved_spec(measure.opponent)
        with about("what"):
            if measure.what == "elo" and task.num_players == 1:
                raise UserError(f"Elo needs a game, not {task.name}")
            if measure.what == "nash_conv" and not task.hidden_information:
                raise UserError(f"NashConv needs hidden information, unlike {task.name}")
            if measure.what == "solved" and not isinstance(task.simulator, Puzzle):
                raise UserError(f"what = 'solved' needs a built-in puzzle, not {task.name}")
            if measure.what == "mistakes" and not measure.positions and not self.variants:
                every_case(make_judge(task))
        with about("positions"):
            list(map(Notation(task).line, measure.positions))
        return measure.model_copy(
            update={"env": measure.env or env or task.name, "opponent": opponent}
        )


def check_run(config: Config, gpus: int = 0) -> set[str]:
    """All that can be checked without training. `gpus` are those that a Slurm job will have.

    Returns the `user.` keys that no part takes.
    """
    if gpus:
        if config.devices > gpus:
            raise SettingError("devices", f"devices = {config.devices}, but slurm.gpus = {gpus}")
        config = config.model_copy(update={"devices": 1})
    with closing(make_trainer(config, parts := Parts(config))) as trainer:
        Monitor(config.monitor, trainer)
        first_weights(config, trainer)
        for message in doubts(parts, trainer):
            warn_once(message)
    return {f"user.{name}" for name in parts.unused}


def _fixed(planner: str, values: Table, env: str) -> Table:
    name, options = planner_names.split(planner)
    resolved = planner_names.resolved_options(name, options | values)
    variant = {
        "planner": name,
        "options": resolved,
        "weights_sha256": planner_names.weights_hash(name, resolved.get("at")),
    }
    planner_names.make_planner(planner_names.join(name, resolved), make_task(env))
    return variant


def _seeds(source: Source, variants: int) -> list[int]:
    count = source.seeds if isinstance(source.seeds, int) else len(source.seeds)
    if variants > MOST_VARIANTS or variants * count > MOST_RUNS:
        raise UserError(
            f"{variants:,} variants with {count:,} seeds are over the limit of "
            f"{MOST_VARIANTS} variants and {MOST_RUNS:,} in all"
        )
    seeds = list(range(count)) if isinstance(source.seeds, int) else source.seeds
    if not seeds or len(set(seeds)) < count:
        raise UserError("give at least one seed, and none twice")
    return seeds


def load_plan(path: Path, executor: str = "local") -> Plan:
    """Resolve and check an experiment file. A stored config.toml is one too."""
    values = read_toml(path, LARGEST_TEXT) if path.name == "config.toml" else read_toml(path)
    if "variants" in values and "runs" in values:
        trust.require((plan := read_plan(path)).code(), path)
        return plan
    return resolve(values, path, executor)


def resolve(values: Table, path: Path, executor: str) -> Plan:
    """The plan for the keys of an experiment file at `path`."""
    resolver = _Resolver(path)
    with about(path):
        values = lowered(values)
        check_version(values.get("format_version", SOURCE_VERSION), SOURCE_VERSION, path)
        source = Source.parse(values)
        if source.preset and source.planner:
            raise SettingError("planner", "give a preset to train or a planner, not both")
        resolver.unmade = set(missing(source.datasets))
    work = []
    for number, table in enumerate(source.variant or [{}]):
        within = f", in variant {table.get('name', number + 1)!r}" if source.variant else ""
        with about(path, within):
            work += [(*item, within) for item in resolver.expand(source, Choice.parse(table))]
            seeds = _seeds(source, len(work))
    resolver.gpus, variants = source.slurm.gpus * (executor.lower() == "slurm"), resolver.variants
    with about(path), as_on_a_node(executor, source.slurm):
        top = source.preset and resolver.beside(source.preset)
        default_env = source.env or (top and load_config(top, dotted(source.set), False).env)
        for choice, point, play, within in work:
            resolver.add(choice, point, play, default_env, within)
        resolver.require_all_apply()
        _check_together(variants, source.report)
    plan = Plan(
        name=source.name or path.stem,
        question=source.question,
        finding=source.finding,
        seeds=seeds,
        report=source.report,
        slurm=source.slurm,
        variants=variants,
        runs=resolver.runs,
        datasets=source.datasets,
    )
    trust.grant(plan.code())
    if len(plan.to_toml().encode()) > LARGEST_TEXT:
        raise UserError(
            f"{path}: with every variant's positions, the stored config would be over the limit of "
            f"{LARGEST_TEXT // 2**20} MB. Use fewer positions or variants"
        )
    return plan


def _check_together(variants: list[Variant], report: Report) -> None:
    first = variants[0].measure
    kinds = {(variant.measure.env, variant.measure.what) for variant in variants}
    if len(kinds) > len(dict(kinds)):
        raise UserError("all variants on one environment must measure the same thing")
    if any(what == "elo" for _, what in kinds) and (
        len(variants) < 2 or any(v.measure != first for v in variants)
    ):
        raise UserError(
            "a round robin needs two or more variants, with one environment and one [measure]"
        )
    check_report(variants, report)
