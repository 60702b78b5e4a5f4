"""Reads the usage of a Messages stream while it is relayed."""

import re
from contextlib import suppress

from tokenweir.apis.events import EventStream, parsed_events, split_events
from tokenweir.apis.replies import UNREADABLE
from tokenweir.apis.usage import ReportedUsage

_WRITTEN = re.compile(rb'"(?:text|thinking|partial_json)": ?"((?:[^"\\]++|\\.)*+)')
_BYTES_PER_TOKEN = 4


class MessagesStream(EventStream):
    """Usage counts are cumulative. Output is reported only at the end, and estimated until then."""

    def __init__(self) -> None:
        super().__init__()
        self._written = 0

    def _read(self, events: bytes) -> bytes:
        for event in split_events(events) if b'"usage"' in events else ():
            with suppress(*UNREADABLE):
                for data in parsed_events(event):
                    counts = data.get("message", data)["usage"]
                    known = {name: count for name, count in counts.items() if count is not None}
                    reported = (self.usage_report.reported or {}) | known
                    model = data.get("message", {}).get("model") or self.usage_report.model
                    self.usage_report = ReportedUsage(
                        reported,
                        is_estimate="message" in data,
                        model=model if isinstance(model, str) else None,
                    )
        if self.usage_report.is_estimate and self.usage_report.reported:
            self._written += sum(map(len, _WRITTEN.findall(events)))
            self.usage_report.reported["output_tokens"] = 1 + self._written // _BYTES_PER_TOKEN
        return events
