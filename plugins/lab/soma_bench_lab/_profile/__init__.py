"""`miner profile`: where the tokens of recorded conversations go."""
