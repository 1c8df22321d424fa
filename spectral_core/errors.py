"""What the core raises in place of a wrong number."""


class ConvergenceError(ArithmeticError):
    """The solver found no answer that passes its checks. The message names the point at which it failed."""


class PrecisionError(ArithmeticError):
    """The answer exists, but can't be resolved or held in floating point. The message says why."""


class NoLimitError(ValueError):
    """No limit law is known for this kernel of this network. The network can still be simulated."""


class BackendError(RuntimeError):
    """The simulator's back end lacks PyTorch or a GPU, or the GPU's eigensolver refuses a matrix so large."""
