import json

import pytest

from tests.support.messages import assistant, calling, result, system, tool, user
from tokenweir.apis.raw_json import encode
from tokenweir.apis.translate.chat_to_messages import chat_to_messages
from tokenweir.apis.translate.translator import Target
from tokenweir.http.errors import ApiError
from tokenweir.vendors.profiles import profile_for

MARKER = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
LOW = {"output_config": {"effort": "low"}}


async def translated(model="sonnet-5-6", dropped=(), **fields):
    model = f"claude-{model}"
    body = encode({"model": model, "messages": [user("Hm?")], **fields})
    target = Target(profile_for("anthropic", model, {}), dropped)
    return json.loads((await chat_to_messages(body, target))[0])


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


def schema_format(schema, **more):
    return {"type": "json_schema", "json_schema": {"name": "n", "schema": schema, **more}}


@pytest.mark.parametrize(
    ("model", "given", "sent"),
    [
        ("haiku-4-5", {"reasoning_effort": "low"}, budget(4000)),
        ("haiku-4-5", {"reasoning_effort": "high", "max_tokens": 4000}, budget(2000)),
        ("haiku-4-5", {"reasoning_effort": "high", "max_tokens": 500}, {}),
        ("haiku-4-5", {"reasoning_effort": "low", "dropped": ["reasoning_effort"]}, {}),
        ("sonnet-4-20250514", {"reasoning_effort": "minimal"}, budget(1024)),
        ("3-5-haiku", {"reasoning_effort": "low"}, {}),
        ("opus-4-6", {"reasoning_effort": "xhigh"}, {"output_config": {"effort": "high"}}),
        ("haiku-5-5", {"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}),
        ("sonnet-5-5", {"reasoning_effort": "none"}, {"thinking": {"type": "between_tools"}}),
        ("opus-5-5", {"reasoning_effort": "none"}, LOW),
        ("sonnet-5-6", {"thinking": {"type": "disabled"}}, LOW),
        ("sonnet-5-6", budget(2000), {"thinking": {"type": "adaptive"}}),
    ],
)
async def test_an_effort_becomes_the_models_own_switch(model, given, sent):
    request = await translated(model, **given)
    assert {k: request[k] for k in ("thinking", "output_config") if k in request} == sent


@pytest.mark.parametrize(
    ("model", "given", "name"),
    [
        ("haiku-4-5", {"temperature": 0.5, "top_p": 0.9}, "top_p"),
        ("haiku-4-5", {"temperature": 0.5, "reasoning_effort": "low"}, "temperature"),
        ("haiku-4-5", {"stop": ["\n"]}, "stop"),
        ("sonnet-5-6", {"tools": [tool("a")], "tool_choice": "required"}, "tool_choice"),
    ],
)
async def test_what_has_no_equivalent_is_refused_or_dropped(model, given, name):
    with pytest.raises(ApiError) as refusal:
        await translated(model, **given)
    assert (refusal.value.status, refusal.value.param) == (400, name)
    assert not {name, "stop_sequences"} & set(await translated(model, [name], **given))


async def test_either_of_two_rival_parameters_may_be_dropped():
    sent = await translated("haiku-4-5", ["temperature"], temperature=0.5, top_p=0.9)
    assert ("temperature" in sent, sent["top_p"]) == (False, 0.9)


async def test_a_prefill_is_refused_only_where_the_model_takes_none():
    messages = [user("Hm?"), assistant("Well")]
    assert "thinking" not in await translated("haiku-4-5", messages=messages, **budget(2000))
    with pytest.raises(ApiError, match="cannot continue"):
        await translated(messages=messages)


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"pattern": "^(?=a)b$"}, {"description": "(pattern ^(?=a)b$)"}),
        ({"pattern": r"^\d{3}$", "format": "date"}, {"pattern": r"^\d{3}$", "format": "date"}),
        ({"format": "phone"}, {"description": "(format phone)"}),
        ({"not": {"const": 1}}, {"description": '(not {"const":1})'}),
        ({"type": "string", "oneOf": [{}]}, {"anyOf": [{}], "description": "(type string)"}),
    ],
)
async def test_refused_schema_features_move_to_the_description(given, sent):
    schema = {"type": "object", "properties": {"a": given}, "additionalProperties": True}
    output = (await translated(response_format=schema_format(schema)))["output_config"]
    closed = schema | {"properties": {"a": sent}, "additionalProperties": False}
    assert output["format"]["schema"] == closed


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": {"child": {"$ref": "#"}}},
        {"$ref": "#/$defs/n", "$defs": {"n": {"items": {"$ref": "#/$defs/n"}}}},
        {"type": "object", "additionalProperties": {"type": "string"}},
    ],
)
async def test_a_schema_that_cannot_be_enforced_is_quoted_unless_it_is_strict(schema):
    sent = await translated(response_format=schema_format(schema))
    assert encode(schema).decode() in sent["system"][0]["text"]
    strict = schema_format(schema, strict=True)
    with pytest.raises(ApiError, match="cannot enforce"):
        await translated(response_format=strict)
    assert await translated(dropped=["strict"], response_format=strict) == sent


@pytest.mark.parametrize(
    ("model", "messages", "roles"),
    [
        ("sonnet-5-6", [system("Late."), assistant("A."), user("B.")], "usau"),
        ("sonnet-5-6", [system("Late.")], "us"),
        ("sonnet-5-6", [assistant("A."), system("Late."), user("B.")], "uau"),
        ("haiku-4-5", [system("Late."), assistant("A."), user("B.")], "uau"),
    ],
)
async def test_a_later_system_message_stays_in_place(model, messages, roles):
    sent = await translated(model, messages=[system("First."), user("Hm?"), *messages])
    assert sent["system"] == [{"type": "text", "text": "First."}]
    assert "".join(turn["role"][0] for turn in sent["messages"]) == roles
    assert "Late." in str(sent["messages"])


async def test_results_open_their_turn():
    sent = await translated(messages=[user("Hm?"), calling("f"), system("Late."), result("x")])
    assert [block["type"] for block in sent["messages"][2]["content"]] == ["tool_result", "text"]


def marked_in(sent):
    blocks = [*sent.get("system", ()), *(b for turn in sent["messages"] for b in turn["content"])]
    return [block.get("text", block["type"]) for block in blocks if "cache_control" in block]


async def test_markers_are_carried_over_from_wherever_they_are():
    call = calling("f")
    call["tool_calls"][0] |= MARKER
    part = {"type": "text", "text": "u", "prompt_cache_breakpoint": {"mode": "explicit"}}
    sent = await translated(
        messages=[system("s") | MARKER, user([part]), call, result("x") | MARKER]
    )
    assert marked_in(sent) == ["s", "u", "tool_use", "tool_result"]
    assert sent["system"][0]["cache_control"] == MARKER["cache_control"]
    assert marked_in(await translated(messages=[user("u"), user(" ") | MARKER])) == ["u"]
    assert "cache_control" in await translated(prompt_cache_options={"ttl": "30m"})


async def test_no_more_than_four_markers_are_sent():
    sent = await translated(
        messages=[user(n) | MARKER for n in "abcde"], tools=[tool("f") | MARKER]
    )
    assert marked_in(sent) == ["a", "d", "e"]


async def test_an_end_users_address_is_not_sent():
    first, again, other = [
        (await translated(user=name))["metadata"]["user_id"] for name in ("a@b.c", "a@b.c", "b@b.c")
    ]
    assert "@" not in first
    assert first == again != other


async def test_a_nullable_enum_has_one_type_in_each_branch():
    unit = {"type": ["string", "null"], "enum": ["C", "F", None], "description": "Unit"}
    schema = {"type": "object", "properties": {"unit": unit}}
    request = await translated(response_format=schema_format(schema, strict=True))
    assert request["output_config"]["format"]["schema"]["properties"]["unit"] == {
        "description": "Unit",
        "anyOf": [{"type": "string", "enum": ["C", "F"]}, {"type": "null"}],
    }


async def test_an_object_that_describes_further_keys_is_not_closed():
    text = {"type": "string"}
    schema = {"type": "object", "properties": {"id": text}, "additionalProperties": text}
    request = await translated(response_format=schema_format(schema))
    assert "output_config" not in request
    assert "additionalProperties" in request["system"][0]["text"]


async def test_the_default_cap_leaves_room_beside_a_thinking_budget():
    assert (await translated("haiku-4-5", **budget(32000)))["max_tokens"] == 36096


@pytest.mark.parametrize(
    ("messages", "turns"),
    [
        ([system("A poem.")], [["<system_message>\nA poem.\n</system_message>"]]),
        ([system("A poem."), user("")], [["(empty message)"]]),
        ([user("a"), assistant("b"), user(" ")], [["a"], ["b"], ["(empty message)"]]),
        ([user("a"), user("")], [["a"]]),
        ([user("a"), assistant("Answer: ")], [["a"], ["Answer:"]]),
        ([user("a") | {"name": "one"}, user("b") | {"name": "two"}], [["one:", "a", "two:", "b"]]),
    ],
)
async def test_every_turn_has_text_that_the_vendor_takes(messages, turns):
    sent = (await translated("haiku-4-5", messages=messages))["messages"]
    assert [[block["text"] for block in turn["content"]] for turn in sent] == turns
    assert sent[0]["role"] == "user"


@pytest.mark.parametrize(
    ("part", "source"),
    [
        (
            {"type": "image_url", "image_url": {"url": "data:image/jpg;base64,iVBORw0KGgo="}},
            {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="},
        ),
        (
            {"type": "file", "file": {"file_data": "data:text/csv;base64,5L2g5aW9"}},
            {"type": "text", "media_type": "text/plain", "data": "你好"},
        ),
    ],
)
async def test_an_attachment_is_sent_as_what_it_is(part, source):
    [turn] = (await translated(messages=[user([part])]))["messages"]
    assert turn["content"][0]["source"] == source
