"""What the solver and the simulator share: activations, the network, and the laws of inputs."""
