"""Everything that is measured on a row, ours and users' alike. Each is listed once, here."""

from spectral_workflows.measures import agreement, compared, examples, learning, outliers, regression, samples, training

#: Taken on every row where they apply, in this order.
STANDARD = (
    agreement.COMPARISON,
    agreement.FINITE,
    agreement.ASSUMPTIONS,
    agreement.STABILITY,
    agreement.ORTHONORMALITY,
    agreement.CONDITIONING,
    training.SCORES,
    training.ESCAPED,
)
#: The same for a user's own kernel, at whatever epoch.
COMPARED = (
    compared.ASSUMPTIONS,
    agreement.STABILITY,
    agreement.CONDITIONING,
    training.ESCAPED,
    compared.BESIDE_RANDOM,
)
#: What `extras=` takes.
EXTRAS = {each.name: each for each in (samples.INNER_PRODUCTS, samples.IMAGES)}
#: What `measures=` takes by name alone. They are written as a user's would be.
EXAMPLES = {each.__name__: each for each in (examples.effective_rank, examples.alignment, examples.localisation)}

BUILT_IN = (
    *STANDARD,
    compared.BESIDE_RANDOM,
    *EXTRAS.values(),
    outliers.OUTLIERS,
    regression.REGRESSION,
    learning.TEST_ERROR,
    learning.BEST_FIT,
)
