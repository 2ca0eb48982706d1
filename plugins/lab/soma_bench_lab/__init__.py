"""The `soma-bench miner` commands, which need no agent and no model."""
