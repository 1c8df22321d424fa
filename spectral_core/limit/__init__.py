"""The limit law of a kernel: its equations, their solver and the distribution built on it."""
