"""The largest sweep."""

#: The most combinations that a grid may have. The driver holds every cell, at about a kilobyte each.
MAX_CELLS = 1_000_000
#: The most rows that a sweep may ask for. A run reads their columns to find what is missing.
MAX_ROWS = 10_000_000
MAX_DEPTH = 10_000
