"""What follows from a limit law, or from a law and a finite kernel."""
