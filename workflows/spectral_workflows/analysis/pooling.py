"""Rows made ready for a mean, in which the copies of a data file must count as one input."""

import numpy as np
import pandas as pd

from spectral_workflows.analysis.reader import Store
from spectral_workflows.store.copies import as_originals, file_cells, originals


def pool_copies(store: Store, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows with one `input` and one `key` for the same numbers under several paths, and remarks that say so.

    `rows` is any frame of the store's finished rows. A result that is there under two paths stays once, and takes from
    the other what values it lacks.
    """
    numbers = rows.index.to_numpy()
    found, remarks = originals(file_cells([store.snapshot], [np.unique(numbers)]))
    if found.empty:
        return rows, []
    own = store.snapshot.frame(["input", "key", "basis", "kernel", "layer", "epoch", "simulated"], numbers)
    pooled = as_originals(own, found)
    rows = rows.assign(**{name: pooled[name].to_numpy() for name in pooled if name in rows})
    points = {name: rows[name].to_numpy() for name in rows if store.dimensions_of(name) == (name,)}
    places = own.assign(key=pooled.key.to_numpy(), **points).drop(columns=["input", "simulated"])
    place = places.groupby(list(places), dropna=False).ngroup().to_numpy()

    simulated_first = np.argsort(~own.simulated.to_numpy(), kind="stable")
    values = rows.select_dtypes("float").iloc[simulated_first].groupby(place[simulated_first]).first()
    kept = np.sort(simulated_first[np.unique(place[simulated_first], return_index=True)[1]])
    return rows.iloc[kept].assign(**{name: values[name].to_numpy()[place[kept]] for name in values}), list(remarks)
