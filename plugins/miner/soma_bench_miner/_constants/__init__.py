"""Setting a miner's constants by rewriting its source, none of which is run."""
