"""The process that plans a sweep, feeds the cluster and alone writes to the store."""
