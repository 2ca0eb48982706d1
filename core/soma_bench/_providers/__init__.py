"""Every provider's quirks, as data where they can be: hosts, models, usage and errors."""
