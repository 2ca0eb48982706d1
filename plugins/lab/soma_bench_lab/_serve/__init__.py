"""`soma-bench miner serve`: a miner behind the routes of the SOMA network's service."""
