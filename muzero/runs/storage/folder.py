"""The files of one run."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from muzero.config.loading import read_stored
from muzero.config.schema import Config
from muzero.core.errors import UserError
from muzero.core.files import contents, reading, write_atomically, writing
from muzero.core.settings import parse_value

SUMMARY_VERSION = 1

Row = dict[str, Any]


def differences(stored: Mapping[str, Any], config: Config) -> str:
    """The first few keys in which a config differs from the `fixed_keys` of any release."""
    was = Config.from_stored({"steps": config.steps, **stored}, config.network.layout == "grid")
    old, new = was.with_origin(task=config.origin.task).settled().fixed_keys(), config.fixed_keys()

    def shown(keys: Mapping[str, Any], key: str) -> str:
        return repr(keys[key]) if key in keys else "unset"

    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return "; ".join(f"{key} was {shown(old, key)}, not {shown(new, key)}" for key in changed[:3])


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.weights = path / "weights.safetensors"
        self.best = path / "best.safetensors"
        self.checkpoint = path / "checkpoint.safetensors"
        self.previous_checkpoint = path / "checkpoint.previous.safetensors"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.curves = path / "curves.png"

    def snapshot(self, env_steps: int) -> Path:
        return self.path / "snapshots" / f"{env_steps}.safetensors"

    def weights_at(self, env_steps: Any = None) -> Path:
        """The snapshot taken after so many steps, the "best" weights, or else the latest."""
        if env_steps is None:
            if not self.weights.exists():
                raise UserError("the run has no weights yet")
            return self.weights
        if str(env_steps).strip().lower() == "best":
            if not self.best.exists():
                raise UserError("the run has no best weights. Train it with monitor.times above 0")
            return self.best
        stems = (path.stem for path in self.path.glob("snapshots/*.safetensors"))
        taken = sorted(int(stem) for stem in stems if stem.isdigit())
        if (wanted := parse_value(str(env_steps))) in taken:
            return self.snapshot(int(wanted))
        if not taken:
            raise UserError("the run has no snapshots. Train it with monitor.snapshots = true")
        raise UserError(
            f"there is no snapshot at {env_steps}, only at {', '.join(map(str, taken))}"
        )

    def latest_checkpoint(self) -> Path | None:
        return next((p for p in (self.checkpoint, self.previous_checkpoint) if p.exists()), None)

    def check_usable(self, config: Config, resume: bool) -> None:
        """Refuse to overwrite anything, or to continue a run as a different one."""
        if not resume:
            if self.config.exists():
                raise UserError(f"{self.path} already holds a run. Add --resume, or change --out")
            if contents(self.path):
                raise UserError(f"{self.path} is not empty. Choose another folder with --out")
            return
        if not self.config.exists():
            raise UserError(f"there is no run to resume in {self.path}")
        if changes := differences(read_stored(self.config).fixed_keys(), config):
            raise UserError(
                f"cannot resume {self.path} with another config: {changes}. To use its own, run: "
                f"muzero train {self.config} --out {self.path} --resume"
            )
        if self.weights.exists() and self.latest_checkpoint() is None:
            raise UserError(f"{self.path} has weights but no checkpoint to resume from")

    def read_metrics(self) -> list[Row]:
        """Less the lines that a killed run or a crashed disk has left unusable."""
        rows = []
        with reading(self.metrics):
            lines = self.metrics.read_bytes().splitlines() if self.metrics.exists() else []
        for line in lines:
            with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
                row = json.loads(line.strip(b"\0"))
                row = {key: math.nan if x is None else x for key, x in row.items()}
                if type(row["env_steps"]) is int and all(isinstance(x, Real) for x in row.values()):
                    rows.append(row)
        return rows


def _line(row: Row) -> str:
    """JSON has no NaN or infinity."""
    return json.dumps({key: x if math.isfinite(x) else None for key, x in row.items()}) + "\n"


class MetricLog:
    """metrics.jsonl and TensorBoard events, both cut back to the step that the run starts from."""

    def __init__(self, folder: RunFolder, env_steps: int) -> None:
        self.path = folder.metrics
        self.rows = [row for row in folder.read_metrics() if row["env_steps"] <= env_steps]
        write_atomically(self.path, "".join(_line(row) for row in self.rows))
        with writing(folder.path):
            for stale in folder.path.glob("events.out.tfevents.*.muzero"):
                stale.unlink()
            # Written in this thread, unlike by SummaryWriter, so that a full disk is noticed.
            name = f"events.out.tfevents.{time.time_ns()}.muzero"
            self.events = RecordWriter(str(folder.path.absolute() / name))
            self._event(file_version="brain.Event:2")
            for row in self.rows:
                self._scalars(row)

    def _event(self, **fields: Any) -> None:
        self.events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self.events.flush()

    def _scalars(self, row: Row) -> None:
        values = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "env_steps"]
        self._event(step=row["env_steps"], summary=Summary(value=values))

    def add(self, row: Row) -> None:
        self.rows.append(row)
        with writing(self.path):
            with self.path.open("a") as file:
                file.write(_line(row))
            self._scalars(row)

    def close(self) -> None:
        with writing(self.path):
            self.events.close()
