"""Tables for a paper: `layout` arranges a query's result, and `latex`, `markdown` and `plain` write it."""
