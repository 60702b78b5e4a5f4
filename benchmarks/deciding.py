"""How well, and how fast, messages are told apart: `python -m benchmarks.deciding [FOLDER]`.

Without FOLDER it uses the synthetic samples in `benchmarks/data`. FOLDER may hold public sets as
gzipped JSON Lines: `intents_clinc150` (text, intent, split, domain), `intents_banking77` (text),
`routing_gsm8k` and `routing_mmlu` (prompt), and `support_crosswoz_zh` (messages).
"""

import gzip
import json
import sys
import time
from pathlib import Path

from benchmarks.samples import lines_of
from tokenweir_policies.text.phrases.chit_chat import chit_chat
from tokenweir_policies.text.phrases.matcher import Matcher

SMALL_TALK = (
    "greeting goodbye thank_you are_you_a_bot what_is_your_name who_made_you what_can_i_ask_you "
    "how_old_are_you"
).split()


def show(label, decide, texts):
    [*map(decide, texts)]  # trains what is trained at first need
    start = time.perf_counter()
    hits = sum(map(bool, map(decide, texts)))
    micros = (time.perf_counter() - start) / len(texts) * 1e6
    print(f"| {label} | {hits:,} of {len(texts):,} | {hits / len(texts):.2%} | {micros:.1f} |")


def public(folder):
    def rows(name):
        with gzip.open(folder / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    clinc, banking = rows("intents_clinc150"), [row["text"] for row in rows("intents_banking77")]
    own = [row for row in clinc if row["intent"] in SMALL_TALK]
    taught = {
        name: [row["text"] for row in own if (row["intent"], row["split"]) == (name, "train")]
        for name in SMALL_TALK
    }
    match = Matcher(taught).match
    rest = {row["text"]: row["intent"] for row in own if row["split"] != "train"}
    show(
        "Canned rightly: CLINC150's eight intents",
        lambda text: match(text) == rest[text],
        list(rest),
    )
    show("Canned as another of the eight", lambda t: match(t) not in (None, rest[t]), list(rest))
    others = [row["text"] for row in clinc if row["intent"] not in SMALL_TALK]
    show("Canned wrongly: all others, and Banking77", match, others + banking)

    routes = chit_chat().recognises
    by_domain = [(row["domain"], row["text"]) for row in clinc]
    show("Routed: CLINC150 small talk", routes, [t for d, t in by_domain if d == "small_talk"])
    tasks = [text for domain, text in by_domain if domain not in ("small_talk", "meta", "oos")]
    show("Routed wrongly: CLINC150 tasks", routes, tasks)
    show("Routed wrongly: Banking77", routes, banking)
    hard = [row["prompt"] for name in ("routing_gsm8k", "routing_mmlu") for row in rows(name)]
    show("Routed wrongly: GSM8K and MMLU", routes, hard)
    openings = [row["messages"] for row in rows("support_crosswoz_zh")]
    texts = [next(m["content"] for m in each if m["role"] == "user") for each in openings]
    show("Routed wrongly: CrossWOZ openings", routes, texts)


def main():
    print("| Decision | Messages | Share | µs each |\n|---|---|---|---|")
    if sys.argv[1:]:
        public(Path(sys.argv[1]))
    routes = chit_chat().recognises
    show("Routed: Chinese chit-chat, synthetic", routes, lines_of("chitchat_zh"))
    show("Routed wrongly: Chinese commands, synthetic", routes, lines_of("commands_zh"))
    show("Routed: support-desk chit-chat, synthetic", routes, lines_of("desk_chitchat"))
    show("Routed wrongly: 100 KB of greetings", routes, ["hello " * 17_000] * 100)


if __name__ == "__main__":
    main()
