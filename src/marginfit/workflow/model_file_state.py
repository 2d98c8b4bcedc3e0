"""Fitted state as JSON and named tensors, and back.

JSON holds None, booleans, strings, finite numbers and lists as themselves. Anything else is an
object whose "type" says how to rebuild it.
"""

import dataclasses
import datetime
import math
from typing import Any

import numpy as np
from scipy import sparse

from marginfit.core.errors import InputError
from marginfit.core.types import Array
from marginfit.workflow.model_file_classes import listed_class

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MOMENTS_IN_TIME: dict[str, Any] = {"date": datetime.date, "datetime": datetime.datetime}
_SPARSE = {
    kind.__name__: kind
    for kind in (sparse.csr_array, sparse.csc_array, sparse.csr_matrix, sparse.csc_matrix)
}
# What `set_fit_request` and the like leave on an estimator: routing, not fitted state.
_NOT_STATE = {"_metadata_request"}


def encode(value: Any, tensors: dict[str, Array], path: str) -> Any:
    """The JSON form of `value`. Its arrays are added to `tensors`, named after their `path`."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is float:
        return {"type": "float", "text": repr(value)}
    if kind is list:
        return [encode(item, tensors, f"{path}[{i}]") for i, item in enumerate(value)]
    if kind is range:
        return {"type": "range", "items": [value.start, value.stop, value.step]}
    if kind in _COLLECTIONS.values():
        return {"type": kind.__name__, "items": encode(list(value), tensors, path)}
    if isinstance(value, dict):
        return {"type": "dict", "items": encode([list(p) for p in value.items()], tensors, path)}
    if kind in _MOMENTS_IN_TIME.values():
        return {"type": kind.__name__, "text": value.isoformat()}
    if isinstance(value, np.generic):
        return {"type": "scalar", "array": encode(np.asarray(value), tensors, path)}
    if isinstance(value, np.ndarray):
        return _encode_array(value, tensors, path)
    if kind in _SPARSE.values():
        parts = encode([value.data, value.indices, value.indptr], tensors, path)
        return {"type": kind.__name__, "shape": [*map(int, value.shape)], "parts": parts}
    if kind is np.random.RandomState:
        return {"type": "RandomState", "state": encode(value.get_state(), tensors, path)}
    if isinstance(value, type) and listed_class(value.__name__) is value:
        return {"type": "class", "class": value.__name__}
    if listed_class(kind.__name__) is kind:
        state = {
            name: encode(item, tensors, f"{path}.{name}") for name, item in _state(value).items()
        }
        return {"type": "object", "class": kind.__name__, "state": state}
    if hasattr(value, "to_numpy"):  # A data frame's column, given as a setting.
        return _encode_array(value.to_numpy(), tensors, path)
    remedy = "If it is a setting that only the fit needed, clear it with set_params; or use pickle."
    raise InputError(
        f"{path} is a {kind.__module__}.{kind.__qualname__}, which a model file cannot hold: it "
        "keeps marginfit's own models and plain data, never code. "
        + (remedy if "." in path else "Save the marginfit estimator in it, or use pickle.")
    )


def _state(value: Any) -> dict[str, Any]:
    if hasattr(value, "_fields"):
        return value._asdict()
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: item for name, item in vars(value).items() if name not in _NOT_STATE}


def _encode_array(array: Array, tensors: dict[str, Array], path: str) -> dict[str, Any]:
    kind = array.dtype.kind
    if kind in "mM":
        ticks = _encode_array(array.astype(np.int64), tensors, path)
        return {"type": "times", "dtype": array.dtype.name, "ticks": ticks}
    if kind not in "biuf":
        items = encode(array.ravel().tolist(), tensors, path)
        return {"type": "strings" if kind == "U" else "items", "shape": array.shape, "items": items}
    # The order is restored on loading, because it sets the order of sums in a product.
    by_columns = array.flags.f_contiguous and not array.flags.c_contiguous
    stored = array.T if by_columns else array
    tensors[path] = np.asarray(stored, array.dtype.newbyteorder("="), order="C")
    return {"type": "tensor", "name": path, "transposed": by_columns}


def decode(node: Any, tensors: dict[str, Array]) -> Any:
    """The value that `encode` described. No constructor of a listed class is run."""
    if isinstance(node, list):
        return [decode(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    match kind := node["type"]:
        case "float":
            return float(node["text"])
        case "range":
            return range(*node["items"])
        case "dict":
            return dict(decode(node["items"], tensors))
        case "scalar":
            return decode(node["array"], tensors)[()]
        case "tensor":
            return tensors[node["name"]].T if node["transposed"] else tensors[node["name"]]
        case "times":
            return decode(node["ticks"], tensors).view(node["dtype"])
        case "strings":
            return np.array(node["items"], dtype=str).reshape(node["shape"])
        case "items":
            return np.fromiter(decode(node["items"], tensors), object).reshape(node["shape"])
        case "RandomState":
            generator = np.random.RandomState()
            generator.set_state(decode(node["state"], tensors))
            return generator
        case "class":
            return _known_class(node["class"])
        case "object":
            state = {name: decode(item, tensors) for name, item in node["state"].items()}
            return _rebuild(_known_class(node["class"]), state)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](decode(node["items"], tensors))
    if kind in _MOMENTS_IN_TIME:
        return _MOMENTS_IN_TIME[kind].fromisoformat(node["text"])
    matrix = _SPARSE[kind](tuple(decode(node["parts"], tensors)), shape=tuple(node["shape"]))
    matrix.check_format(full_check=True)  # Compiled code trusts the indices.
    return matrix


def _known_class(name: str) -> type:
    if (kind := listed_class(name)) is None:
        raise ValueError(f"it holds a {name!r}, which is not one of this version's classes")
    return kind


def _rebuild(kind: Any, state: dict[str, Any]) -> Any:
    if hasattr(kind, "_fields"):
        return kind(**state)
    value = object.__new__(kind)
    if hasattr(value, "__dict__"):
        vars(value).update(state)
    else:
        for field in dataclasses.fields(kind):
            object.__setattr__(value, field.name, state[field.name])
    return value
