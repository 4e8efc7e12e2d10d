"""Writing a Minari dataset so that a kill or a full disk loses no finished episode.

HDF5 rewrites a file in place, and leaves it unreadable if that is cut short. So there are two
files. An episode is added to the spare one, which then changes places with the dataset's own.
"""

import os
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.core.errors import require_extra
from muzero.core.files import PARTIAL_SUFFIX, write_atomically, writing

_FILE, _METADATA = "main_data.hdf5", "metadata.json"
_OVERHEAD = 2**13  # bytes, of each array in HDF5


class DatasetWriter:
    def __init__(self, out: Path, spaces: tuple[Any, Any], metadata: dict[str, Any]) -> None:
        require_extra("h5py", "offline")
        self.minari, self.out = require_extra("minari", "offline"), out
        # Minari fails on a relative path.
        self.own, self.spare = (out.resolve() / name for name in ("data", f"spare{PARTIAL_SUFFIX}"))
        self.behind: list[Any] = []  # the episode that the spare file lacks
        self.steps = 0
        with writing(out):
            shutil.rmtree(self.spare, ignore_errors=True)
            # Its default of JPEG would damage the frames.
            self.storage = self.minari.dataset.minari_storage.MinariStorage.new(
                self.spare, *spaces, jpeg_encoding=False
            )
            self.storage.update_metadata(metadata | {"minari_version": self.minari.__version__})

    def add(self, fields: dict[str, Any]) -> None:
        """One episode, as the fields of Minari's EpisodeBuffer."""
        episodes, file = [*self.behind, fields], self.spare / _FILE
        with writing(self.out):
            _require_room(file, episodes)
            self.storage.update_episodes(
                [self.minari.data_collector.EpisodeBuffer(**x) for x in episodes]
            )
            self.behind, self.steps = [fields], self.steps + len(fields["rewards"])
            self.storage.update_metadata({"total_steps": self.steps})
            with file.open("rb") as written:
                os.fsync(written.fileno())
            self.own.mkdir(exist_ok=True)
            kept, own = self.spare / "kept", self.own / _FILE
            kept.hardlink_to(own) if own.exists() else kept.touch()
            file.replace(own)
            kept.replace(file)
        write_atomically(self.own / _METADATA, (self.spare / _METADATA).read_bytes())

    def close(self) -> None:
        shutil.rmtree(self.spare, ignore_errors=True)


def _require_room(file: Path, episodes: list[Any]) -> None:
    """HDF5 can crash on a full disk, so plain writing tries the room first."""
    with file.open("ab") as trial:
        size = trial.tell()
        for array in jax.tree.leaves(episodes, lambda x: isinstance(x, list) and x is not episodes):
            trial.write(bytes(_OVERHEAD + 2 * np.asarray(array).nbytes))
        trial.truncate(size)
