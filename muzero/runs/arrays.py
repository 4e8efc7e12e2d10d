"""Pytrees of arrays in safetensors files, with a version and a checksum. Nothing is unpickled."""

import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from muzero.core.errors import UserError
from muzero.core.files import check_version, write_atomically

FORMAT_VERSION = 1


class Misfit(UserError):
    """A sound file that holds other arrays than those wanted."""

    def __init__(self, path: Path, detail: str) -> None:
        super().__init__(f"{path} does not fit the config and environment: {detail}")
        self.detail = detail


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def _is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def _plain(tree: Any) -> dict[str, np.ndarray]:
    # safetensors writes the buffer as it lies, so it must be in C order.
    return {
        name: np.asarray(jax.random.key_data(x) if _is_key(x) else x, order="C")
        for name, x in _named(tree).items()
    }


def sha256(tree: Any) -> str:
    """A hash of the names, types, shapes and contents of the arrays."""
    digest = hashlib.sha256()
    for name, array in sorted(_plain(tree).items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def save(path: Path, tree: Any, keep_as: Path | None = None) -> None:
    arrays = _plain(tree)
    metadata = {"format_version": str(FORMAT_VERSION), "sha256": sha256(arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata), keep_as)


def load(path: Path, like: Any, advice: str = "") -> Any:
    """Read a pytree with the structure, shapes and types of `like`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). {advice}".rstrip()) from None
    if "format_version" in metadata:
        check_version(metadata["format_version"], FORMAT_VERSION, path)
    if metadata.get("sha256") != sha256(arrays):
        raise UserError(f"{path} is damaged (its checksum is wrong). {advice}".rstrip())

    wanted = _named(like)
    if odd := sorted(wanted.keys() ^ arrays.keys()):
        raise Misfit(path, f"{odd[0]} is {'missing' if odd[0] in wanted else 'unexpected'}")
    leaves = []
    for name, model in wanted.items():
        array = jax.random.wrap_key_data(arrays[name]) if _is_key(model) else arrays[name]
        if array.shape != model.shape:
            raise Misfit(path, f"{name} has shape {array.shape}, not {model.shape}")
        leaves.append(array)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
