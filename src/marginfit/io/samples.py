"""The data sets that ship with scikit-learn, named as `sample:diabetes`."""

import pyarrow as pa

from marginfit.core.errors import InputError
from marginfit.io.paths import SAMPLE_PREFIX

# The name that each set's target is given.
TARGETS = {
    "breast_cancer": "diagnosis",
    "diabetes": "progression",
    "digits": "digit",
    "iris": "species",
    "linnerud": "Weight",
    "wine": "cultivar",
}


def read_sample(source: str) -> tuple[pa.Table, str]:
    """A sample in its original units, with classes as text, and the name of its target."""
    from sklearn import datasets

    name = source.removeprefix(SAMPLE_PREFIX).lower().replace("-", "_")
    if name not in TARGETS:
        choices = ", ".join(SAMPLE_PREFIX + known for known in TARGETS)
        raise InputError(f"There is no sample named {name!r}. Choose from {choices}.")
    settings = {"scaled": False} if name == "diabetes" else {}
    bunch = getattr(datasets, f"load_{name}")(**settings)
    target = bunch.target
    if target.ndim == 2:
        target = target[:, 0]
    elif "target_names" in bunch:
        target = bunch.target_names.astype(str)[target]
    names = [*map(str, bunch.feature_names), TARGETS[name]]
    return pa.table([*bunch.data.T, target], names=names), TARGETS[name]
