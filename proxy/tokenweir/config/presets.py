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

_SMALL_TALK = {"opening_only": True, "languages": "known"}

# It must suit every desk, so it changes no prompt in a way that the defaults would not.
_SUPPORT = {
    "intents": {
        **_SMALL_TALK,
        "answers": {
            name: {"reply": {"en": english, "zh": chinese}}
            for name, (english, chinese) in _SUPPORT_REPLIES.items()
        },
    },
    "loop_guard": {"max_rounds": 0, "max_repeats": 3},
    "grounding": {"mode": "enforce"},
    "routing": {**_SMALL_TALK, "with_tools": True},
    "output_cap": {"max_tokens": 2000, "prose_only": True},
}

_CODING = {"keep_warm": {"minutes": 30}, "loop_guard": {"mode": "shadow"}}

PRESETS = {"support": Preset(2000, _SUPPORT), "coding": Preset(500_000, _CODING)}
