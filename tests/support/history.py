"""Long conversations, and what to look for in their prompts."""

from itertools import pairwise

from tests.support.messages import assistant, calling, chat, prose, result, system, user

RECALL = "recall_earlier_turns"
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def breaks(prompts):
    return [at for at, (a, b) in enumerate(pairwise(prompts), 1) if b[: len(a)] != a]


def chat_with(*exchanges, turns=20, words=100):
    """A long chat whose second exchange onwards is the one given."""
    messages = chat(turns, words)
    return [*messages[:3], *exchanges, *messages[3:]]


def agent(rounds, words=600):
    messages = [system("You are an agent."), user("Find the fault.")]
    for number in range(rounds):
        output = f"{prose(number, words)} see ticket TCK-{7000 + number} {prose(-number, 20)}"
        messages += [calling("search", {"query": f"topic {number}"}), result(output)]
    return [*messages, assistant("Done.")]


def said(text):
    """An exchange whose reply holds `text` and is long enough to be left out."""
    return user("Go on."), assistant(f"{prose(1, 90)}\n\n{text}\n\n{prose(2, 90)}")


def users(messages):
    return [message for message in messages if message["role"] == "user"]


def offers_recall(body):
    return RECALL in [each.get("function", each)["name"] for each in body.get("tools", [])]
