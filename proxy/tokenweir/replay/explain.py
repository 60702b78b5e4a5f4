"""Says what each policy would do to one request, and why."""

import difflib
from collections.abc import Iterator

from tokenweir.apis.raw_json import encode
from tokenweir.replay.log import Line, Recorded, turns_of
from tokenweir.replay.simulator import Outcome, Simulator
from tokenweir.telemetry.entry import usd
from tokenweir.util.labels import printable
from tokenweir.vendors.profiles import Profile
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.engine import chain


async def send_in_turn(simulator: Simulator, line: Line, output_tokens: int = 0) -> list[Outcome]:
    """Sends a request's earlier turns first, since the policies' decisions depend on them."""
    turns = *turns_of(line.last, or_itself=False), Recorded(line.last, None, output_tokens)
    return [await simulator.send(line, turn) for turn in turns]


async def explain(simulator: Simulator, line: Line) -> Iterator[str]:
    *earlier, (context, cost, baseline, _, is_priced) = await send_in_turn(simulator, line)
    policies = simulator.chain_of(line)
    others = chain.other_decisions(context, await policies.dry_run(context))
    lines = []
    if earlier:
        lines.append(f"Earlier turns replayed first, a second apart: {len(earlier)}\n")
    for policy in policies.policies:
        name = policy.name
        if name in context.acted:
            decision = f"acts     {context.decisions[name].reason}"
        elif name in simulator.failures:
            decision = "fails    see the warning"
        elif (needed := policy.missing_setting()) or policies.modes[name] == "off":
            decision = f"idle     it has no `{needed}`" if needed else "off"
        else:
            default = (
                f"{context.diverted_by} ended the request"
                if context.ending
                else "nothing to do here"
            )
            decision = f"passes   {others.get(name, default)}"
        lines.append(f"{name:<15}{decision}")
    if ending := context.ending:
        reply = ending.refusal.message if ending.refusal else ending.answer
        lines.append(f"\nNo model is called. The reply: {reply}")
    else:
        profile = simulator.upstreams.serving(line.last.model).profile(context.prompt.model)
        before, after = (
            list(_shown(line, each, profile)) for each in (context.original, context.prompt)
        )
        names = "as the app sends it", "as the vendor gets it"
        diff = difflib.unified_diff(before, after, *names, n=1, lineterm="")
        lines += ["", *(list(diff) or ["The request goes on unchanged."])]
    sent = 0 if ending else context.prompt.tokens
    lines.append(f"\nInput tokens: {context.original.tokens:,} before, {sent:,} after")
    price = (
        f"${usd(baseline)} before, ${usd(cost)} after"
        if is_priced
        else "unknown; add the model to `prices`"
    )
    lines.append(f"Input price:  {price}")
    return map(printable, "\n".join(lines).split("\n"))


def _shown(line: Line, prompt: Conversation, profile: Profile) -> Iterator[str]:
    dialect = line.api.requests
    for name, value in dialect.write(prompt, profile).items():
        if name not in (dialect.messages_field, dialect.instructions_field, "tools"):
            yield f"{name}: {' '.join(encode(value).decode().split())}"
    yield from (f"tool: {tool.name}" for tool in prompt.preamble.tools)
    for message in prompt.sent_messages:
        yield (
            f"[{message.role}]"
            + (" attachment" if message.has_attachment else "")
            + (" cache marker" if message.has_marker else "")
        )
        yield from message.text.splitlines()
        yield from (f"calls {call.name} {call.arguments}" for call in message.calls)
