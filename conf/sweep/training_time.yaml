# @package _global_
# The test error along gradient flow, for layers narrower than n, as wide, and wider.
kernels: [ck, ntk]
layers: last
measures:
  - {function: test_error, time: "geomspace(0.01,10000,31)"}
grid:
  activation: tanh
  depth: 2
  gamma: [0.25, 1, 2]
  input: sphere
  gamma0: 3
  teacher: tanh
  label_noise: 0.1
  n: 400
  seed: range(8)
