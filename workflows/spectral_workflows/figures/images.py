"""Example images, as read and as prepared (appendix J.3)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from spectral_workflows.figures.style import Plot, name_line, panels
from spectral_workflows.figures.view import View

MOST_SETTINGS = 3


def images(view: View) -> Iterator[Plot]:
    rows = view.having("example_images")
    if rows.empty:
        return
    cells, note = view.choose_cells(rows, MOST_SETTINGS)
    shown = pd.concat(cells)
    title = view.title("Example samples as read and as prepared", shown, view.network_parameters)
    figure, axes = panels(2 * len(shown), int(shown["example_images"].max()), title, (0.9, 0.95))
    for panel in axes.ravel():
        panel.set(xticks=[], yticks=[], frame_on=False)
    for (row, stored), above, below in zip(shown.iterrows(), axes[::2], axes[1::2], strict=True):
        shape = view.array(row, "image_shape").astype(int)
        for line, name in ((above, "images_original"), (below, "images_prepared")):
            for panel, image in zip(line, view.array(row, name).reshape(-1, *shape), strict=False):
                panel.imshow(_displayed(image), cmap="gray", interpolation="none")
        for panel, number in zip(above, view.array(row, "image_labels"), strict=False):
            panel.set_title(f"class {number:g}")
        name_line(above[0], "original")
        name_line(below[0], f"less {stored['remove_pcs']} PCs")
    caption = "Each image (above) and the sample made from it (below), both stretched to the full range of brightness."
    yield Plot("images", caption + note, figure)


def _displayed(image: np.ndarray) -> np.ndarray:
    """Scaled to [0, 1]; in colour if it has three channels, and otherwise in grey."""
    if image.ndim == 3 and image.shape[2] != 3:
        image = image.mean(axis=2)
    return np.asarray((image - image.min()) / (np.ptp(image) or 1.0))
