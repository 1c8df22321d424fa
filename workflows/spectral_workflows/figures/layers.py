"""The CK's spectrum from the first layer to the last."""

from collections.abc import Iterator

from spectral_workflows.figures.spectrum_grid import spectrum_grid
from spectral_workflows.figures.style import Plot
from spectral_workflows.figures.view import View, evenly

MOST_SETTINGS = 4
MOST_LAYERS = 5


def layers(view: View) -> Iterator[Plot]:
    rows = view.rows.query("kernel == 'ck' and epoch < 0 and layer > 0")
    rows = rows[rows.duplicated("key", keep=False)]
    if rows.empty:
        return
    cells, note = view.choose_cells(rows, MOST_SETTINGS)
    lines = []
    for cell in cells:
        by_layer = dict(zip(cell["layer"], cell.index, strict=True))
        chosen = evenly(list(by_layer), MOST_LAYERS)
        lines.append({column: (by_layer[layer], f"layer {layer}") for column, layer in enumerate(chosen)})
    caption = "Eigenvalues of the CK and its limit law, layer by layer."
    yield Plot("layers", caption + note, spectrum_grid(view, "The CK at each layer", cells, lines))
