"""One cell's samples, network and laws, each made when it is first needed."""

from collections.abc import Sequence
from functools import cached_property

import spectral_core as sc
from spectral_workflows.grid.activations import build_activation
from spectral_workflows.grid.cell import Cell, each_layer
from spectral_workflows.inputs import Dataset, Samples, assumption_warning, draw_samples
from spectral_workflows.tasks.laws import distribution_law, law_keys, limit_law, sample_law


class Experiment:
    def __init__(self, cell: Cell, dataset: Dataset | None) -> None:
        self.cell = cell
        self.dataset = dataset
        self.simulation: sc.Simulation | None = None

    @cached_property
    def samples(self) -> Samples:
        cell = self.cell
        return draw_samples(cell.input, self.dataset, cell.n, cell.gamma0, cell.remove_pcs, cell.sample_stream())

    @cached_property
    def input_law(self) -> sc.MarchenkoPastur | sc.Empirical:
        return sample_law(self.samples.x) if self.cell.has_own_input_law else distribution_law(self.cell)

    @property
    def activations(self) -> list[sc.Activation]:
        return [build_activation(choice) for choice in each_layer(self.cell.activations, self.cell.depth)]

    def law_on(self, kernel: str, layer: int, inputs: sc.Empirical) -> sc.LimitLaw:
        """This network's limit law on other inputs."""
        return limit_law(next(law_keys(self.cell, [(kernel, layer)])), inputs)

    def input_warning(self) -> str:
        """Whether the samples that the simulation or the theory takes are too far from orthonormal; "" if not."""
        run = self.simulation
        if run is None and self.cell.has_own_input_law:
            run = sc.simulate(self.samples.x, [1], "identity", kernels=["ck"])  # Only its layer 0 is read.
        return assumption_warning(run.orthonormality(0), self.cell.n) if run else ""

    def simulate(self, kernels: Sequence[str]) -> sc.Simulation:
        cell = self.cell
        self.simulation = sc.simulate(
            self.samples.x,
            cell.actual_widths,
            self.activations,
            cell.weight_stream(),
            kernels=kernels,
            learning_rates=each_layer(cell.learning_rates, cell.depth + 1),
            outputs=cell.outputs,
            dtype=cell.dtype,
            normalize=cell.normalize,
            weight_scale=cell.weight_scale,
            bias_scale=cell.bias_scale,
        )
        return self.simulation
