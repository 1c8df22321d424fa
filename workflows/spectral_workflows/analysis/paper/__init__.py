"""Tables for a paper: `layout` arranges a query's result, and `latex` and `markdown` write it."""
