"""A table of means or rates, with one axis's values across its columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from spectral_workflows.activation_names import join_name, meaning
from spectral_workflows.analysis.summary import owner_of, setting_texts
from spectral_workflows.errors import UsageError

MAX_VALUES = 1000
#: The first column after a group's labels: of means, and of rates.
COUNTERS = ("count", "sizes")


def labels_of(summary: pd.DataFrame) -> list[str]:
    """The columns that tell the groups apart."""
    names = list(summary)
    return names[: next((place for place, name in enumerate(names) if split_column(name)[0] in COUNTERS), None)]


def split_column(name: str) -> tuple[str, str, str]:
    """`w1@depth=4` as the result, the axis and its value. The last two are empty for any other column."""
    result, _, place = name.partition("@")
    axis, _, value = place.partition("=")
    return result, axis, value


def spread(summary: pd.DataFrame, axis: str) -> pd.DataFrame:
    """A line for each combination of the other labels, and columns such as `w1@depth=4` for each value of `axis`."""
    results = summary.columns.drop(labels_of(summary))
    places, values = pd.factorize(summary[axis], sort=True, use_na_sentinel=False)
    if len(values) > MAX_VALUES:
        raise UsageError(
            f"--across {axis}: it has {len(values):,} values, and the limit is {MAX_VALUES:,}; pass filters"
        )
    labels = _without(summary[labels_of(summary)], axis)
    lines = labels.groupby([np.zeros(len(labels)), *labels], dropna=False).ngroup().to_numpy()
    counters = summary[results].select_dtypes("integer").columns
    wide = [labels.set_index(lines).groupby(level=0).head(1).sort_index()]
    for place, text in enumerate(setting_texts(pd.Series(values))):
        part = summary[results].set_index(lines)[places == place].reindex(wide[0].index)
        part = part.fillna(dict.fromkeys(counters, 0)).astype(dict.fromkeys(counters, int))
        wide.append(part.add_suffix(f"@{axis}={text or 'none'}"))
    return pd.concat(wide, axis=1).reset_index(drop=True)


def sorting_columns(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """A result that is spread across the columns sorts by the last of them, then by the one before, and so on."""
    columns = []
    for name in names:
        if not (found := [each for each in table if name in (each, split_column(each)[0])]):
            raise UsageError(f"--sort: the result has no column {name!r}; it has {', '.join(table)}")
        columns += reversed(found)
    return list(dict.fromkeys(columns))


def _without(labels: pd.DataFrame, axis: str) -> pd.DataFrame:
    """The labels less the axis and whatever repeats it, which would give each value a line of its own."""
    rest = labels.drop(columns=axis)
    repeats = [name for name in rest if owner_of(name) == axis and labels.groupby(axis)[name].nunique().max() <= 1]
    if axis == "depth" and "layer" in rest and (labels.layer == labels.depth).all():
        repeats.append("layer")
    if owner_of(axis) == "activation" and "activation" in rest:
        shorter = rest.activation.map(lambda name: _name_without(name, axis.removeprefix("activation_")))
        rest["activation"] = shorter.where(labels[axis].notna(), rest.activation)
    return rest.drop(columns=repeats)


def _name_without(activation: str, parameter: str) -> str:
    layers = meaning(activation)
    return ",".join(join_name(name, {key: given[key] for key in given if key != parameter}) for name, given in layers)
