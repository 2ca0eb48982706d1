from support.miner import runtime  # noqa: F401 (a fixture)
