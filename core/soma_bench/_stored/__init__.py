"""What a run's folder holds, and reading it. `soma_bench.layout` names the files."""
