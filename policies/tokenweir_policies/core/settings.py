"""What every policy's settings build on."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

Mode = Literal["enforce", "shadow", "off"]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _read_short_forms(cls, given: Any) -> Any:
        """`history: off` sets a mode, and a section with nothing under it counts as absent."""
        if isinstance(given, str) and issubclass(cls, PolicySettings):
            return {"mode": given}
        if not isinstance(given, dict):
            return {} if given is None else given
        fields = cls.model_fields
        return {
            key: value
            for key, value in given.items()
            if value is not None or key not in fields or fields[key].default is None
        }


class PolicySettings(Settings):
    mode: Mode = "enforce"
    """`shadow` changes nothing and reports what it would have saved."""

    def check(self) -> None:
        """Raises `ValueError` if the settings are inconsistent after all layers are merged."""


class UserSpan(Settings):
    after: str = ""
    """The text just before the user's own words, in an app that wraps them in a template."""
    before: str = ""
    """The text just after the user's words. By default they run to the end of the message."""
