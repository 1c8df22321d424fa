"""From axes to cells: what a sweep asks for, and the hashes that identify it."""
