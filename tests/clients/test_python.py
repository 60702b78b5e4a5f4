"""Python's clients, changed only in their base URL."""

import os

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel

from tests.support.messages import assistant, result, user

if not os.environ.get("CI"):
    pytest.importorskip("agents", reason="run `uv run --group clients pytest tests/clients`")

import agents
import instructor
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

ROUTES = [("chat", "strong"), ("chat", "claude-test"), ("responses", "strong")]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}


class Place(BaseModel):
    city: str


def weather(city: str) -> str:
    """The weather in a city."""
    return "sunny" if city == "Oslo" else "unknown"


class OpenAiChat:
    def __init__(self, url, api, model):
        self.api, self.model = AsyncOpenAI(base_url=url, api_key="k").chat.completions, model

    async def plain(self, question, *earlier):
        reply = await self.api.create(model=self.model, messages=[*earlier, user(question)])
        return reply.choices[0].message.content

    async def stream(self, question):
        async with self.api.stream(model=self.model, messages=[user(question)]) as events:
            return (await events.get_final_completion()).choices[0].message.content

    async def tools(self, question):
        messages = [user(question)]
        tools = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
        while True:
            reply = await self.api.create(model=self.model, messages=messages, tools=tools)
            if not (message := reply.choices[0].message).tool_calls:
                return message.content
            [call] = message.tool_calls
            city = Place.model_validate_json(call.function.arguments).city
            messages += [message, result(weather(city), call.id)]

    async def structured(self, question):
        reply = await self.api.parse(
            model=self.model, messages=[user(question)], response_format=Place
        )
        return reply.choices[0].message.parsed.city

    async def after_hello(self, question):
        return await self.plain(question, user("hello"), assistant(await self.plain("hello")))


class OpenAiResponses:
    def __init__(self, url, api, model):
        self.api, self.model = AsyncOpenAI(base_url=url, api_key="k").responses, model

    async def plain(self, question, **options):
        return (await self.api.create(model=self.model, input=question, **options)).output_text

    async def stream(self, question):
        async with self.api.stream(model=self.model, input=question) as events:
            return (await events.get_final_response()).output_text

    async def tools(self, question):
        tools = [{"type": "function", "name": "weather", "parameters": PARAMETERS}]
        reply = await self.api.create(model=self.model, input=question, tools=tools)
        if (call := reply.output[0]).type != "function_call":
            return reply.output_text
        output = weather(Place.model_validate_json(call.arguments).city)
        answered = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        return await self.plain([answered], previous_response_id=reply.id)

    async def structured(self, question):
        return (
            await self.api.parse(model=self.model, input=question, text_format=Place)
        ).output_parsed.city

    async def after_hello(self, question):
        hello = await self.api.create(model=self.model, input="hello")
        return await self.plain(question, previous_response_id=hello.id)


def openai_python(url, api, model):
    return (OpenAiChat if api == "chat" else OpenAiResponses)(url, api, model)


class LangChain:
    def __init__(self, url, api, model):
        self.llm = ChatOpenAI(
            base_url=url, api_key="k", model=model, use_responses_api=api == "responses"
        )

    async def plain(self, question):
        return (await self.llm.ainvoke(question)).text

    async def stream(self, question):
        return "".join([chunk.text async for chunk in self.llm.astream(question)])

    async def tools(self, question):
        messages, llm = [HumanMessage(question)], self.llm.bind_tools([weather])
        while (reply := await llm.ainvoke(messages)).tool_calls:
            messages += [reply, tool(weather).invoke(reply.tool_calls[0])]
        return reply.text

    async def structured(self, question):
        return (await self.llm.with_structured_output(Place).ainvoke(question)).city

    async def after_hello(self, question):
        return await self.plain(["hello", await self.llm.ainvoke("hello"), question])


class Agents:
    def __init__(self, url, api, model):
        agents.set_tracing_disabled(True)
        kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
        self.agent = agents.Agent(
            "desk", instructions="Help.", model=kind(model, AsyncOpenAI(base_url=url, api_key="k"))
        )

    async def plain(self, question, **traits):
        return (await agents.Runner.run(self.agent.clone(**traits), question)).final_output

    async def stream(self, question, **traits):
        run = agents.Runner.run_streamed(self.agent.clone(**traits), question)
        async for _ in run.stream_events():
            pass
        return run.final_output

    async def tools(self, question):
        return await self.stream(question, tools=[agents.function_tool(weather)])

    async def structured(self, question):
        return (await self.plain(question, output_type=Place)).city

    async def after_hello(self, question):
        hello = await agents.Runner.run(self.agent, "hello")
        return await self.plain([*hello.to_input_list(), user(question)])


@pytest.mark.parametrize(("api", "model"), ROUTES)
@pytest.mark.parametrize("kind", [openai_python, LangChain, Agents])
async def test_a_client(base_url, steps, kind, api, model):
    client = kind(base_url, api, model)
    assert [(how, asked, await getattr(client, how)(asked)) for how, asked, _ in steps] == steps


@pytest.mark.parametrize("model", ["strong", "claude-test"])
async def test_instructor(base_url, model):
    def asking(mode, question):
        client = instructor.from_openai(AsyncOpenAI(base_url=base_url, api_key="k"), mode=mode)
        return client, {"model": model, "messages": [user(question)]}

    client, asked = asking(instructor.Mode.TOOLS, "Which city?")
    assert (await client.create(**asked, response_model=Place)).city == "Oslo"
    assert [part async for part in client.create_partial(**asked, response_model=Place)][
        -1
    ].city == "Oslo"
    for question, text in (("Where is it?", "It is in Oslo."), ("hello", "Canned.")):
        client, asked = asking(instructor.Mode.TOOLS, question)
        assert (await client.create(**asked, response_model=None)).choices[
            0
        ].message.content == text
    for question, city in (("Which city?", "Oslo"), ("Garble.", "Nowhere"), ("Garble.", "Nowhere")):
        client, asked = asking(instructor.Mode.JSON, question)
        assert (await client.create(**asked, response_model=Place)).city == city
