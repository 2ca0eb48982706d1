"""Why one of two attempts at a task was solved and the other was not.

It finds where they part, and which of the miner's cuts are suspect. Those are leads, not proof.
"""
