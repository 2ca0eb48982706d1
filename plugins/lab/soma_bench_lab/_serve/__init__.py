"""`soma-bench miner serve`: a miner behind the routes of the network's compression service."""
