"""What a measure's arguments name, for one row. Each is None where the row has no such thing."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import spectral_core as sc
from spectral_core.arrays import Floats
from spectral_core.gram import Gram
from spectral_core.predictions.learning.labels import TeacherLabels
from spectral_core.predictions.learning.measured import MeasuredLearner
from spectral_core.predictions.learning.predicted import PredictedLearner
from spectral_workflows.grid.axes import PARAMETER_COLUMNS
from spectral_workflows.measures.base import INGREDIENTS, Place
from spectral_workflows.store.columns import COLUMNS, describe_column
from spectral_workflows.tasks.experiment import Experiment
from spectral_workflows.tasks.lazy import lazy

if TYPE_CHECKING:
    from spectral_workflows.training.run import Checkpoint

# How closely a kernel that is drawn again must have the stored one's norms. Another network's differ by about 1/n.
_AGREEMENT = {"float64": 1e-7, "float32": 1e-3}
# The same for each eigenvalue, as a share of the largest. Another network's differ by n^(-2/3) or more.
_EIGENVALUE_AGREEMENT = {"float64": 1e-7, "float32": 1e-4}
_DECLARED = COLUMNS | PARAMETER_COLUMNS


class Ingredients:
    """`columns` are the row's parameters. `stored` are its eigenvalues, if they come from the store."""

    def __init__(
        self,
        experiment: Experiment | None,
        place: Place,
        simulated: bool,
        columns: Mapping[str, Any],
        stored: Floats | None = None,
    ) -> None:
        self._experiment, self.place, self.simulated, self._columns, self._stored = (
            experiment,
            place,
            simulated,
            columns,
            stored,
        )

    def get(self, name: str) -> Any:
        if name in INGREDIENTS:
            return getattr(self if hasattr(Ingredients, name) else self.experiment, name)
        # As the store would give it, so that a measure sees the same whether or not its row is new.
        column = _DECLARED.get(name) or describe_column(name, self._columns.get(name))
        value = type(column.default)(self._columns.get(name, column.default))
        return None if value != value or (value == column.default and value in (-1, "")) else value

    @property
    def experiment(self) -> Experiment:
        assert self._experiment is not None
        return self._experiment

    @property
    def x(self) -> Floats:
        return self.experiment.samples.x

    @property
    def labels(self) -> Any:
        return self.experiment.samples.labels

    @lazy
    def law(self) -> sc.LimitLaw | None:
        (key,) = self.experiment.cell.law_keys([(self.place.kernel, self.place.layer)])
        return self.experiment.law(key).law

    @lazy
    def simulation(self) -> sc.Simulation | None:
        if not self._has_matrix or self.place.epoch >= 0:
            return None
        simulation, cell = self.experiment.simulation, self.experiment.cell
        # PyTorch's draws depend on its version and on the model of GPU.
        if self._stored is not None and cell.backend != "numpy":
            errors = np.abs(simulation.eigenvalues(self.place.kernel, self.place.layer) - self._stored)
            if errors.max() > _EIGENVALUE_AGREEMENT[cell.dtype] * np.abs(self._stored).max():
                raise _another_network("on another model of GPU or version of PyTorch")
        return simulation

    @property
    def checkpoint(self) -> "Checkpoint | None":
        return self.experiment.checkpoint(self.place.epoch) if self.place.epoch >= 0 else None

    @lazy
    def eigenvalues(self) -> Floats | None:
        if self._stored is not None or self._experiment is None or not self._has_matrix:
            return self._stored
        if checkpoint := self.checkpoint:
            return checkpoint.gram(self.place.layer, self.place.kernel).eigenvalues()
        return self.experiment.simulation.eigenvalues(self.place.kernel, self.place.layer)

    @lazy
    def matrix(self) -> Floats | None:
        if not self._has_matrix:
            return None
        kernel, layer, _ = self.place
        if self.checkpoint:
            drawn = self.checkpoint.gram(layer, kernel).matrix()
        else:
            assert self.simulation is not None
            drawn = self.simulation.matrix(kernel, layer)
        matrix = np.asarray(drawn, dtype=np.float64)
        if self._stored is not None:
            self._require_stored_spectrum(matrix, self._stored)
        return matrix

    @lazy
    def eigenpairs(self) -> tuple[Floats, Floats] | None:
        return None if self.matrix is None else Gram.of_matrix(self.matrix).eigenpairs()

    @property
    def eigenvectors(self) -> Floats | None:
        return None if self.eigenpairs is None else self.eigenpairs[1]

    @property
    def _has_matrix(self) -> bool:
        return self.simulated and not self.experiment.why_no_matrix(self.place)

    @lazy
    def predicted_learner(self) -> PredictedLearner | None:
        """On a synthetic input, a teacher's error is its mean over samples and directions, so nothing is drawn."""
        if self.law is None:
            return None
        cell = self.experiment.cell
        if (teacher := cell.build_teacher()) and not cell.has_own_input_law:
            return PredictedLearner(self.law, TeacherLabels(self.law.chain, teacher))
        return PredictedLearner(self.law, self.experiment.sample_labels)

    @lazy
    def measured_learner(self) -> MeasuredLearner | None:
        if not self._has_matrix:
            return None
        split, (kernel, layer, _) = self.experiment.split, self.place
        return MeasuredLearner(split.simulation.matrix(kernel, layer), split.y, split.y_test)

    def _require_stored_spectrum(self, matrix: Floats, eigenvalues: Floats) -> None:
        unit = np.abs(eigenvalues).max() or 1.0
        drawn = np.trace(matrix) / unit, np.linalg.norm(matrix / unit)
        stored = eigenvalues.sum() / unit, np.linalg.norm(eigenvalues / unit)
        if not np.allclose(drawn, stored, rtol=_AGREEMENT["float32" if self.checkpoint else self.get("dtype")], atol=0):
            raise _another_network("after training on another machine")


def _another_network(when: str) -> RuntimeError:
    return RuntimeError(
        f"the network that its seed gives here is not the stored one, as can happen {when}; run the sweep with this "
        "measure into a new store"
    )
