"""Answers from a store: filters, tables, cubes, means and rates."""
