"""What the core raises in place of a wrong number."""


class ConvergenceError(ArithmeticError):
    """The solver found no answer that passes its checks."""


class PrecisionError(ArithmeticError):
    """The answer exists, but float64 can't hold it."""


class NoLimitError(ValueError):
    """No limit law is known for this kernel of this network."""
