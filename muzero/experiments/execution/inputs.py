"""What decides a job's result besides its config: code, libraries, weights and data files.

`Inputs` map a description to a hash or a version. A job is stale once any of them has changed.
"""

import functools
import hashlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from muzero.core.errors import UserError
from muzero.envs import datasets
from muzero.experiments.spec.plan import Plan
from muzero.runs import provenance
from muzero.runs.planner_names import PLANNERS, find_run, split, weights_hash

Inputs = dict[str, str]

SOURCE = "muzero's source"
_FILE, _WEIGHTS, _VERSION = "the file ", "the run ", "the version of "
_FOLDER = "the folder "
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/run", "/System", "/Library")
_INSTALLED = ("site-packages", "dist-packages", ".dist-info", ".egg-info", ".cache", ".config")


def _file_hash(path: Path | str) -> str:
    try:
        status = os.stat(path)
        return _digest(os.path.abspath(path), status.st_ctime_ns, status.st_size)
    except OSError:
        return ""


@functools.lru_cache(4096)
def _digest(path: str, *_: int) -> str:
    """Every job asks about the same files, which may be large."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _names_hash(folder: Path) -> str:
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith((".", "__")))
    except OSError:
        return ""
    return hashlib.sha256(repr(names).encode()).hexdigest()


def _run_hash(spec: str) -> str:
    name, options = split(spec)
    try:
        both = weights_hash(name, options.get("at")) + _file_hash(find_run(name).config)
    except UserError:
        return ""
    return hashlib.sha256(both.encode()).hexdigest()


def _current(name: str) -> str:
    if name.startswith(_FILE):
        return _file_hash(name.removeprefix(_FILE))
    if name.startswith(_FOLDER):
        return _names_hash(Path(name.removeprefix(_FOLDER)))
    if name.startswith(_WEIGHTS):
        return _run_hash(name.removeprefix(_WEIGHTS))
    if name.startswith(_VERSION):
        return provenance.version(name.removeprefix(_VERSION))
    return provenance.source_hash()


def changes(inputs: Inputs | None) -> list[str]:
    """Why a job with these inputs is stale; empty if it is not."""
    if inputs is None:
        return ["the release that ran them did not record their inputs"]
    return [
        f"{portable(name)} has changed" for name, was in inputs.items() if _current(name) != was
    ]


def portable(name: str) -> str:
    """An input's name with no absolute path in it, for results that are shared."""
    for prefix in (_FILE, _FOLDER, _WEIGHTS):
        if name.startswith(prefix) and os.path.isabs(path := name.removeprefix(prefix)):
            return prefix + Path(path).name
    return name


def particular(inputs: Inputs) -> Inputs:
    """Those that not every job has: files, runs, and the libraries of environments."""
    common = {SOURCE, *(_VERSION + name for name in provenance.LIBRARIES)}
    return {portable(name): x for name, x in inputs.items() if name not in common}


def stamp_of(run: Path) -> Path:
    """The file of a run's inputs. It lies beside the folder, which must start empty."""
    return run.with_name(run.name + ".inputs")


def _runs_among(specs: list[str]) -> Iterator[str]:
    for name, options in map(split, filter(None, specs)):
        if name.lower() not in PLANNERS:
            yield name + (f":at={options['at']}" if "at" in options else "")


class Recorder:
    """Notes each of the user's files that this process reads, modules included, as it is then."""

    def __init__(self, work: Path) -> None:
        self.inputs: Inputs = {SOURCE: provenance.source_hash()}
        self._seen: set[str] = set()
        self._home = Path.cwd()
        cache = os.environ.get("JAX_COMPILATION_CACHE_DIR"), os.environ.get("MPLCONFIGDIR")
        ours: list[Any] = [
            work,
            provenance.PACKAGE,
            sysconfig.get_path("stdlib"),
            *filter(None, cache),
        ]
        if shared := os.environ.get("XDG_CACHE_HOME"):
            ours += [Path(shared) / "muzero", Path(shared) / "matplotlib"]
        system = [root for root in _SYSTEM if not self._home.is_relative_to(root)]
        self._ignored = [Path(root).resolve() for root in (*ours, *system)]
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.listdir", "os.scandir") and isinstance(arguments[0], str | os.PathLike):
            self._note_folder(Path(os.path.abspath(arguments[0])))
        if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_ACCMODE:
            return
        if (name := os.fsdecode(arguments[0])) not in self._seen:
            self._seen.add(name)
            with suppress(ValueError, OSError):
                self._note(
                    importlib.util.source_from_cache(name) if name.endswith(".pyc") else name
                )

    def _note_folder(self, path: Path) -> None:
        """A folder of levels or data that gains a file is another input."""
        # Python lists every folder that it imports from.
        is_code = path == self._home or str(path) in sys.path or (path / "__init__.py").exists()
        is_ignored = any(map(path.resolve().is_relative_to, self._ignored))
        is_installed = any(part.endswith(_INSTALLED) for part in path.parts)
        if not (is_code or is_ignored or is_installed or str(path) in self._seen):
            self._seen.add(str(path))
            shown = path.relative_to(self._home) if path.is_relative_to(self._home) else path
            self.inputs.setdefault(_FOLDER + str(shown), _names_hash(path))

    def _note(self, name: str, even_installed: bool = False) -> None:
        path = Path(os.path.abspath(name))
        is_near = path.is_relative_to(self._home)
        shown = path.relative_to(self._home) if is_near else path
        is_ignored = any(map(path.resolve().is_relative_to, self._ignored))
        is_installed = any(part.endswith(_INSTALLED) for part in shown.parts)
        if not is_ignored and (even_installed or not is_installed) and path.is_file():
            self._seen.add(str(path))
            self.inputs.setdefault(_FILE + str(shown), _file_hash(path))

    def note_dataset(self, name: str) -> None:
        """HDF5 files are not read through Python's `open`, so they must be named."""
        for path in sorted(datasets.folder_of(name).rglob("*")) if name else ():
            self._note(str(path), even_installed=True)

    def note_module(self, name: str) -> None:
        """One that a config names counts even if it is installed, with the rest of its package."""
        top = name.partition(".")[0]
        for other, module in list(sys.modules.items()):
            if other.partition(".")[0] == top and (file := getattr(module, "__file__", None)):
                self._note(file, even_installed=True)

    def note_runs(self, specs: list[str]) -> None:
        """Weights are not read through Python's `open`, so they must be named."""
        self.inputs |= {_WEIGHTS + spec: _run_hash(spec) for spec in _runs_among(specs)}

    def snapshot(self, plan: Plan) -> Inputs:
        for module in plan.modules():
            self.note_module(module)
        self.inputs |= {
            _VERSION + name: provenance.version(name) for name in provenance.libraries()
        }
        # A temporary file, which the job itself has removed, is no input.
        return {
            name: value
            for name, value in self.inputs.items()
            if not name.startswith(_FILE) or os.path.exists(name.removeprefix(_FILE))
        }
