# @package _global_
# A first look, in well under a minute: two activations at three sizes.
grid:
  activation: [tanh, relu]
  depth: 3
  gamma: 0.5
  input: gaussian
  gamma0: 3
  n: [150, 300, 600]
  seed: range(3)
