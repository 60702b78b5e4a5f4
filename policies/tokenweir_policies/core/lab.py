"""What a policy needs to try a request on another model."""

from typing import NamedTuple, Protocol

from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.trials.board import TaskBoard


class LabReply(NamedTuple):
    choice: Choice | None
    """None if no answer came."""
    status: int
    cost: int
    seconds: float
    output_tokens: int


class Lab(Protocol):
    """Its calls go to the caller's upstream, on the caller's key, and no client sees them."""

    board: TaskBoard
    request_id: str
    scene: str

    def now(self) -> float: ...

    def today(self) -> str: ...

    async def mirror(self, policy: str, prompt: Conversation) -> LabReply:
        """Sends the prompt under the app's output limits, unstreamed and not to be stored."""

    async def ask(
        self, policy: str, model: str, instructions: str, text: str, cap: int
    ) -> LabReply: ...

    def note_disagreement(self, requested: Choice, candidate: Choice) -> None:
        """Keeps their text, if the app captures."""
