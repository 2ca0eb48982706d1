"""Docker sandboxes for SOMA Bench."""
