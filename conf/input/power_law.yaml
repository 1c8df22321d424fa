# Gaussian, with a covariance whose j-th eigenvalue is proportional to (j + offset)^-exponent.
kind: power_law
exponent: 1
condition: 100  # the largest eigenvalue over the smallest, which sets the offset
