"""Reads the usage and the outcome of a Messages stream while it is relayed."""

import re
from contextlib import suppress

from tokenweir.apis.events import EventStream, parsed_events, pieces_of, split_events
from tokenweir.apis.replies import UNREADABLE
from tokenweir.apis.usage import ReportedUsage
from tokenweir.apis.values import typed

_NEEDS_READING = re.compile(rb'"usage"|"type": ?"(?:error|message_stop)"')


class MessagesStream(EventStream):
    """Usage counts are cumulative. Output is reported only at the end, and estimated until then."""

    text_pattern = pieces_of("text", "thinking", "partial_json")

    def final_report(self) -> ReportedUsage:
        report = self.usage_report
        if report.is_estimate and report.reported:
            counted = {"output_tokens": 1 + self.output_tokens()}
            return report._replace(reported=report.reported | counted)
        return report

    def _read(self, events: bytes) -> bytes:
        self._count(events)
        for event in split_events(events) if _NEEDS_READING.search(events) else ():
            with suppress(*UNREADABLE):
                for data in parsed_events(event):
                    self.has_failed |= data.get("type") == "error"
                    self.is_done |= data.get("type") == "message_stop"
                    counts = data.get("message", data)["usage"]
                    known = {name: count for name, count in counts.items() if count is not None}
                    reported = (self.usage_report.reported or {}) | known
                    model = data.get("message", {}).get("model") or self.usage_report.model
                    self.usage_report = ReportedUsage(
                        reported, is_estimate="message" in data, model=typed(model, str)
                    )
        return events
