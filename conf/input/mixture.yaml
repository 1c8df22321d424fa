# Equally many samples of each of several Gaussians, labelled 0, 1, ..., with means at the corners of a simplex.
kind: mixture
components: 2
# Along each of the components - 1 directions of the means, the variance is 1 + spike times that of the noise.
# Above 1 / sqrt(gamma0), each gives an isolated eigenvalue near (1 + spike) (gamma0 + 1 / spike).
spike: 10
