"""The runner.

On the driving machine: `plan`, `execute`, `scheduler` with its `stop_rules`, and `store`. On any
machine: `worker` and `attempt`, whose phases are `agent_phase`, `capture_phase` and `grade_phase`.
"""
