"""The `grade` and `validate` commands of SOMA Bench, which run no agent and no model."""
