"""`miner check`: the contract of a run, and the rules of the competition."""
