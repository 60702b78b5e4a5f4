"""What a model accepts. The vendor profiles supply it."""

from typing import NamedTuple


class ModelTraits(NamedTuple):
    reasons: bool = False
    """The model thinks unless told not to, and its thinking counts against a cap."""
    takes_effort: bool = False
    """The model is known to accept a reasoning effort and a verbosity."""
    takes_tools: bool = True
    """It can call a function that the proxy adds to a request."""


DEFAULT_TRAITS = ModelTraits()
