"""Telling a scripted model from a real one, so that its figures are never taken for a result."""

NOTICE = "These are a scripted model's figures. They say nothing about a real model."
LABEL = " (scripted model)"
"""For the end of a title."""


def is_scripted(model: str | None) -> bool:
    """By the model's id, which is all that a stored run has to tell by."""
    return model is not None and model.startswith("scripted")
