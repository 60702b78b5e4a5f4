"""Bundles of policy settings that an app can start from."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    alert_request_tokens: int
    policies: dict[str, Any]


_SUPPORT_REPLIES = {
    "greeting": ("Hello! How can I help you?", "您好！请问有什么可以帮您？"),
    "thanks": ("You're welcome! Is there anything else?", "不客气！还有其他问题吗？"),
    "goodbye": ("Goodbye, and have a good day!", "再见，祝您生活愉快！"),
    "how_are_you": (
        "I'm well, thank you. How can I help you?",
        "我很好，谢谢。请问有什么可以帮您？",
    ),
    "are_you_a_bot": (
        "I'm an automated assistant, not a person. How can I help you?",
        "我是智能助手，不是真人。请问有什么可以帮您？",
    ),
}

_SUPPORT = {
    "json_guard": {"stop_retries": "always", "refuse_reasks": True},
    "dedupe": {"scope": "all"},
    "intents": {
        "answers": {
            name: {"reply": {"en": english, "zh": chinese}}
            for name, (english, chinese) in _SUPPORT_REPLIES.items()
        }
    },
    "clean": {
        "user_text": {
            "collapse_whitespace": True,
            "strip_emoji": True,
            "strip_invisible": True,
            "max_chars": 2000,
        }
    },
    "history": {"max_tokens": 500, "summary_words": 80},
    "loop_guard": {"max_rounds": 10, "max_repeats": 3},
    "grounding": {"instruct": True},
    "routing": {"with_tools": True},
    "output_cap": {"max_tokens": 400, "brevity": True},
}

PRESETS = {"support": Preset(2000, _SUPPORT)}
