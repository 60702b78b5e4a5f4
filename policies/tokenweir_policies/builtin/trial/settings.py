from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from tokenweir_policies.core.settings import PolicySettings, Settings
from tokenweir_policies.core.traits import Effort


class Candidate(Settings):
    model: str | None = Field(default=None, min_length=1)
    """A model of the caller's upstream. By default, the requested one."""
    effort: Effort | None = None
    """The reasoning effort to ask it for."""

    @model_validator(mode="after")
    def _check_named(self) -> "Candidate":
        if not (self.model or self.effort):
            raise ValueError("name a model, an effort, or both")
        return self

    def label(self, requested: str) -> str:
        return (self.model or requested) + (f" at {self.effort} effort" if self.effort else "")


def _read_name(given: Any) -> Any:
    return {"model": given} if isinstance(given, str) else given


CandidateOrName = Annotated[
    Candidate, BeforeValidator(_read_name, json_schema_input_type=Candidate | str)
]


class TrialSettings(PolicySettings):
    models: list[CandidateOrName] = Field(default_factory=list, max_length=8)
    """The candidates, in the order to try them: a model's name, or `{model, effort}`."""
    min_agreement: float = Field(default=0.95, ge=0.5, le=0.999)
    """The share of answers that a candidate must be shown to give as the requested model does."""
    daily_usd: float = Field(default=1, gt=0, le=1e6)
    """What the app's mirrors, audits and judges may cost in a day."""
    switch: bool = False
    """Moves a task to a candidate that has passed. Without it, the policy only reports."""
    judge: str | None = None
    """The model that compares answers in free text. By default, the requested one."""
    trust_judge: bool = False
    """Lets the judge's verdicts move a task."""
    audit_percent: float = Field(default=3, ge=0.1, le=50)
    """The share of a moved task's requests that still go to both models."""
