from itertools import product

from drawn import row, store_of
from spectral_workflows.figures.selection import select_rows


def test_a_selection_spans_the_grid_with_whole_cells_and_keeps_zipped_axes_together(tmp_path):
    grid = product(["relu", "tanh"], range(10, 110, 10), range(8), ["ck", "ntk"])
    rows = [row(kernel=kernel, activation=name, n=n, width=2000 - n, seed=seed) for name, n, seed, kernel in grid]
    store = store_of(tmp_path, rows)
    numbers, statement = select_rows(store, 40)
    chosen = store.rows().loc[numbers]
    assert statement == "36 of 320 rows: 3 of 10 values of width, 3 of 10 values of n, 3 of 8 seeds"
    assert {10, 100} < set(chosen["n"]) and set(chosen["seed"]) == {0, 1, 2}
    assert (chosen.groupby("key").size() == 2).all()
