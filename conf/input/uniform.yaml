# Independent uniform entries of mean 0 and variance 1/d0.
kind: uniform
