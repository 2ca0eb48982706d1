"""Comparison manifests: `soma-bench compare`."""
