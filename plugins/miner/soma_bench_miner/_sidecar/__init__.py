"""Running a miner in a child process, and checking what comes back.

`opening` makes an arm's sidecar, in the runtime that `runtimes` chooses: `process` or `container`.
Each attempt gets a `session`. Its calls go to a `loaded` miner, through a `pipe` to `child.py`,
and `structure` checks the answers. In a replay, a `template` starts the processes.
"""
