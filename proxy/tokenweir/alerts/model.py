"""The findings of the rules, and the stored state of each alert."""

from typing import Literal, get_args

import msgspec

Severity = Literal["notice", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


class Finding(msgspec.Struct):
    kind: str
    subject: str
    """Findings of one kind and subject are one alert."""
    severity: Severity
    summary: str
    app: str = ""
    scene: str = ""
    model: str = ""
    cause: str = ""
    """`volume`, `size` or `price`, for a rise."""
    may_open: bool = True
    """If not, it only keeps an alert open that already is."""

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.subject}"


class Alert(msgspec.Struct):
    finding: Finding
    started: float
    seen: float
    resolved: float | None = None
    told: dict[str, str] = {}
    """The status last delivered to each sink."""

    @property
    def status(self) -> str:
        return self.finding.severity if self.resolved is None else "resolved"

    def is_news_to(self, sink: str) -> bool:
        return self.told.get(sink) != self.status
