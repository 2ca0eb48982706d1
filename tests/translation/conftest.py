from soma_bench.testing.fixtures import (  # noqa: F401 (fixtures)
    scripted_model,
    soma_registry,
    soma_run,
    soma_task,
)
