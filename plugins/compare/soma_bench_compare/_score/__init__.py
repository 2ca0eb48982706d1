"""The SOMA network's score."""
