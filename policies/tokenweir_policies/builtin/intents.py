"""Answers an app's canned intents with no model call."""

from pydantic import Field

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.settings import Settings
from tokenweir_policies.text.languages import learn_language
from tokenweir_policies.text.phrases.bank import sections_of
from tokenweir_policies.text.phrases.matcher import Matcher
from tokenweir_policies.text.phrases.words import MAX_CHARS
from tokenweir_policies.text.small_talk import SmallTalkSettings, small_talk_obstacle
from tokenweir_policies.text.user_message import LocalizedText, standalone_question


class Answer(Settings):
    examples: list[str] = Field(default_factory=list)
    """Ways to ask. An intent named as in the bundled bank has that bank's examples too."""
    reply: LocalizedText | None = None
    """What to answer. `null` withdraws an intent that a preset or a wider layer gave."""


class IntentsSettings(SmallTalkSettings):
    answers: dict[str, Answer] = Field(default_factory=dict)
    """By intent name."""

    def check(self) -> None:
        bank = sections_of("small_talk")
        for name, answer in self.answers.items():
            if "reply" not in answer.model_fields_set:
                raise ValueError(f"give the intent `{name}` a reply")
            if answer.reply and not answer.examples and name not in bank:
                raise ValueError(f"give `{name}` examples, or name it one of: {', '.join(bank)}")
            if any(len(example) > MAX_CHARS for example in answer.examples):
                raise ValueError(f"keep the examples of `{name}` to {MAX_CHARS} characters each")


class Intents(Policy[IntentsSettings]):
    name = "intents"
    purpose = "answers canned intents with no model call"
    settings_type = IntentsSettings
    rewrites_prompt = False
    needs_dry_run = False

    def __init__(self, settings: IntentsSettings) -> None:
        super().__init__(settings)
        self._replies = {name: each.reply for name, each in settings.answers.items() if each.reply}
        own = {name: settings.answers[name].examples for name in self._replies}
        taken = {example for examples in own.values() for example in examples}
        bank = sections_of("small_talk")
        self._matcher = Matcher(
            {
                name: [*examples, *(each for each in bank.get(name, ()) if each not in taken)]
                for name, examples in own.items()
            }
        )

    def missing_setting(self) -> str | None:
        return None if self._replies else "answers"

    async def on_request(self, context: PolicyContext) -> Decision | None:
        if self.settings.languages == "known":
            learn_language(context)
        words = standalone_question(context, MAX_CHARS)
        if words is None or (intent := self._matcher.match(words)) is None:
            return None
        if obstacle := await small_talk_obstacle(context, self.settings, words):
            return Decision(context.prompt, f"matched {intent}, but {obstacle}")
        return Decision(
            context.prompt, f"matched {intent}", answer=self._replies[intent].for_request(context)
        )
