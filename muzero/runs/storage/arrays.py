"""Pytrees of arrays in safetensors files, with a version and a checksum. Nothing is unpickled."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from muzero.core.errors import UserError
from muzero.core.files import check_version, write_atomically
from muzero.runs.storage.migrations import from_version_1, from_version_2, from_version_3

FORMAT_VERSION = 4
# A checkpoint leaves out the rows of these that have not been written yet.
_CUT_SHORT = "state/replay/"


class Misfit(UserError):
    """A sound file that holds other arrays than those wanted."""

    def __init__(self, path: Path | str, detail: str) -> None:
        super().__init__(f"{path} does not fit the config and environment: {detail}")
        self.detail = detail


def named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def _is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def _plain(tree: Any) -> dict[str, np.ndarray]:
    # safetensors writes the buffer as it lies, so it must be in C order.
    return {
        name: np.asarray(jax.random.key_data(x) if _is_key(x) else x, order="C")
        for name, x in named(tree).items()
    }


def sha256(tree: Any) -> str:
    """A hash of the names, types, shapes and contents of the arrays."""
    digest = hashlib.sha256()
    for name, array in sorted(_plain(tree).items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def save(
    path: Path, tree: Any, keep_as: Path | None = None, notes: Mapping[str, str] | None = None
) -> None:
    arrays = _plain(tree)
    metadata = {"format_version": str(FORMAT_VERSION), "sha256": sha256(arrays), **(notes or {})}

    def write(partial: Path) -> None:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            safetensors.numpy.save_file(arrays, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(0, str(error)) from None
        partial.chmod(mode)  # safetensors makes its files private

    write_atomically(path, write, keep_as)


@contextmanager
def _opened(path: Path, advice: str) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). {advice}".rstrip()) from None


def notes(path: Path, advice: str = "") -> dict[str, str]:
    with _opened(path, advice) as file:
        return file.metadata() or {}


def load(path: Path, like: Any, advice: str = "", ignored: re.Pattern[str] | None = None) -> Any:
    """Read a pytree with the structure, shapes and types of `like`."""
    with _opened(path, advice) as file:
        metadata = file.metadata() or {}
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    version = check_version(metadata.get("format_version", 1), FORMAT_VERSION, path)
    if metadata.get("sha256") != sha256(arrays):
        raise UserError(f"{path} is damaged (its checksum is wrong). {advice}".rstrip())
    if version == 1:
        arrays = from_version_1(arrays, named(like))
    if version <= 2:
        arrays = from_version_2(arrays)
    if version <= 3:
        arrays = from_version_3(arrays, named(like))
    return fitted(arrays, like, path, ignored)


def fitted(
    arrays: Mapping[str, Any], like: Any, source: Path | str, ignored: re.Pattern[str] | None
) -> Any:
    """Named arrays in the structure of `like`. Those whose name is `ignored` may be left over."""
    wanted = named(like)
    offered = {name for name in arrays if not (ignored and ignored.search(name))}
    if odd := sorted(wanted.keys() ^ offered):
        raise Misfit(source, f"{odd[0]} is {'missing' if odd[0] in wanted else 'unexpected'}")
    leaves = []
    for name, model in wanted.items():
        array = arrays[name]
        if name.startswith(_CUT_SHORT) and len(array) < model.shape[0]:
            array = np.pad(array, [(0, model.shape[0] - len(array))] + [(0, 0)] * (array.ndim - 1))
        array = jax.random.wrap_key_data(array) if _is_key(model) else array
        if array.shape != model.shape:
            raise Misfit(source, f"{name} has shape {array.shape}, not {model.shape}")
        leaves.append(array)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
