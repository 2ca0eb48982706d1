"""Comparison manifests: `soma-bench compare`. It has no Python interface."""
