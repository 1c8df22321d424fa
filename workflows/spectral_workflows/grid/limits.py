"""The largest sweep."""

#: The most combinations that a grid may have.
MAX_CELLS = 10_000_000
#: The most rows that a sweep may ask for. Reading a store takes some tens of bytes for each.
MAX_ROWS = 100_000_000
MAX_DEPTH = 10_000
