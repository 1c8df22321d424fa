# Gaussian, with a covariance that has two eigenvalues.
kind: two_level
ratio: 10  # the high eigenvalue over the low one
share: 0.2  # the share of directions that have the high one
