"""The conversations that `miner check` and `miner replay` work on."""
