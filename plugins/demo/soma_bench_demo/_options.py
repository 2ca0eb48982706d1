"""The options of `soma-bench demo`, which are core's with other defaults."""

from attrs import evolve

from soma_bench import options

BACKEND = evolve(options.BACKEND, default="openclaw")
OUTPUT_DIR = evolve(options.OUTPUT_DIR, help="Default: a new folder under ./outputs.")
