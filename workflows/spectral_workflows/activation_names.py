"""An activation's name as the store has it: `tanh`, `leaky_relu(slope=0.2)`, `mine.f(k=3)`, or one for each layer."""

import re
from collections.abc import Mapping
from functools import lru_cache
from math import nan

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
WITH_PARAMETERS = rf"[\w.:]+\((?:\s*\w+\s*=\s*{NUMBER}\s*,?)+\s*\)"

# A name leaves these out, so they are part of the store's format.
UNWRITTEN = {"leaky_relu": {"slope": 0.01}, "elu": {"alpha": 1.0}}


def join_name(function: str, parameters: Mapping[str, float]) -> str:
    listed = ",".join(f"{key}={value!r}" for key, value in sorted(parameters.items()))
    return function.replace(":", ".") + (f"({listed})" if listed else "")


def split_name(name: str) -> tuple[str, dict[str, float]]:
    """The function, and the parameters that are written after it."""
    if not re.fullmatch(WITH_PARAMETERS, name):
        return name, {}
    return name.partition("(")[0], {key: float(value) for key, value in re.findall(rf"(\w+)\s*=\s*({NUMBER})", name)}


def meaning(text: str) -> list[tuple[str, dict[str, float]]]:
    """Each layer's function and parameters, the same however they are spelled."""
    layers = [split_name(name.strip()) for name in re.split(r",(?![^()]*\))", text)]
    return [(function.replace(":", "."), UNWRITTEN.get(function, {}) | given) for function, given in layers]


@lru_cache(maxsize=1024)
def parameter_columns(text: str) -> dict[str, float]:
    """`activation_slope` and the like. One that differs between layers is NaN."""
    columns: dict[str, float] = {}
    for _, parameters in meaning(text):
        for key, value in parameters.items():
            if columns.setdefault(f"activation_{key}", value) != value:
                columns[f"activation_{key}"] = nan
    return columns
