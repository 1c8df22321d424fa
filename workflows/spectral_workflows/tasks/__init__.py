"""What workers do: solve limit laws, simulate networks, and turn both into rows."""
