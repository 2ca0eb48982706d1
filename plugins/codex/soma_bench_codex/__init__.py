"""The Codex CLI backend for SOMA Bench."""
