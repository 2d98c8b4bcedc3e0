"""Model files: safetensors with JSON metadata, a format version and a checksum."""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any

import safetensors
import safetensors.numpy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import marginfit
from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.io.paths import PathLike
from marginfit.io.write import atomic_write
from marginfit.workflow.model_file_state import decode, encode

FORMAT_VERSION = 1


def checksum(metadata: dict[str, str], tensors: dict[str, Array]) -> str:
    """SHA-256 of all other metadata, and of each tensor's name, type, shape and bytes."""
    names = sorted(tensors)
    described = [[name, tensors[name].dtype.name, tensors[name].shape] for name in names]
    others = {key: text for key, text in metadata.items() if key != "sha256"}
    digest = hashlib.sha256(json.dumps([others, described], sort_keys=True).encode())
    for name in names:
        digest.update(tensors[name].reshape(-1).data)
    return digest.hexdigest()


def save(model: Any, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Write a fitted estimator or table model to a file.

    Parameters
    ----------
    model : estimator or TableModel
    path : str or path
        By convention it ends in `.mfit`. A file already there is replaced only once the new one
        is whole.
    inputs : paths, optional
        Files that must not be overwritten.
    """
    if isinstance(model, str | os.PathLike):
        raise InputError("save takes the model first and the path second.")
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    tensors: dict[str, Array] = {}
    metadata = {
        "format": "marginfit",
        "format_version": str(FORMAT_VERSION),
        "marginfit_version": marginfit.__version__,
        "model": json.dumps(encode(model, tensors, "model"), separators=(",", ":")),
    }
    metadata["sha256"] = checksum(metadata, tensors)
    content = safetensors.numpy.save(tensors, metadata)
    with atomic_write(path, inputs) as file:
        file.write(content)


def load(path: PathLike) -> Any:
    """Read a model that `save` or the command line wrote. No code in the file is ever run.

    Raises
    ------
    InputError
        If the file is missing, truncated, altered, not a model file, or in a newer format.
    """
    if not os.path.isfile(path := os.path.expanduser(path)):
        raise InputError(f"There is no model file {path}. Make one with `marginfit fit --out`.")
    remedy = "Copy it again, or fit the model again."
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _require_known_format(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"{path} could not be read: {error}.") from error
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(
            f"{path} is not a marginfit model file, or is truncated or damaged. {remedy}"
        ) from error
    if metadata.get("sha256") != checksum(metadata, tensors):
        raise InputError(f"{path} was altered or damaged: its checksum does not match. {remedy}")
    try:
        return decode(json.loads(metadata["model"]), tensors)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} cannot be loaded by marginfit {marginfit.__version__}: {error}. "
            "Upgrade marginfit, or fit the model again."
        ) from error


def _require_known_format(path: PathLike, metadata: dict[str, str]) -> None:
    if metadata.get("format") != "marginfit":
        raise InputError(f"{path} is a safetensors file, but not a marginfit model file.")
    if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} is in model format {version!r}, from marginfit "
            f"{metadata.get('marginfit_version')!r}; this version reads format {FORMAT_VERSION}. "
            "Upgrade marginfit to load a newer file."
        )
