// node clients.mjs CLIENT BASE_URL API MODEL STEPS prints the steps with what each gave.

import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const [client, baseURL, api, model, steps] = process.argv.slice(2);
const Place = z.object({ city: z.string() });
const weather = ({ city }) => (city === "Oslo" ? "sunny" : "unknown");
const user = (content) => ({ role: "user", content });
const { chat: { completions }, responses } = new OpenAI({ baseURL, apiKey: "k" });

const chat = {
  plain: async (question, ...earlier) =>
    (await completions.create({ model, messages: [...earlier, user(question)] })).choices[0].message.content,
  stream: (question) => completions.stream({ model, messages: [user(question)] }).finalContent(),
  tools: (question) => completions.runTools({
    model, messages: [user(question)], stream: true,
    tools: [zodFunction({ name: "weather", parameters: Place, function: weather })],
  }).finalContent(),
  structured: async (question) => (await completions.parse({
    model, messages: [user(question)], response_format: zodResponseFormat(Place, "place"),
  })).choices[0].message.parsed.city,
  after_hello: async (question) =>
    chat.plain(question, user("hello"), { role: "assistant", content: await chat.plain("hello") }),
};

const viaResponses = {
  plain: async (input, options) => (await responses.create({ model, input, ...options })).output_text,
  stream: async (input) => (await responses.stream({ model, input }).finalResponse()).output[0].content[0].text,
  async tools(input) {
    const reply = await responses.parse({ model, input, tools: [zodResponsesFunction({ name: "weather", parameters: Place })] });
    const [{ type, call_id, parsed_arguments }] = reply.output;
    if (type !== "function_call") return reply.output_text;
    const answered = { type: "function_call_output", call_id, output: weather(parsed_arguments) };
    return this.plain([answered], { previous_response_id: reply.id });
  },
  structured: async (input) =>
    (await responses.parse({ model, input, text: { format: zodTextFormat(Place, "place") } })).output_parsed.city,
  async after_hello(input) {
    return this.plain(input, { previous_response_id: (await responses.create({ model, input: "hello" })).id });
  },
};

const llm = { model: createOpenAI({ baseURL, apiKey: "k" })[api](model) };
const vercel = {
  plain: async (prompt) => (await generateText({ ...llm, prompt })).text,
  stream: (prompt) => streamText({ ...llm, prompt }).text,
  tools: (prompt) => streamText({
    ...llm, prompt, stopWhen: stepCountIs(3), tools: { weather: tool({ inputSchema: Place, execute: weather }) },
  }).text,
  structured: async (prompt) => (await generateText({ ...llm, prompt, output: Output.object({ schema: Place }) })).output.city,
  async after_hello(question) {
    const hello = await generateText({ ...llm, prompt: "hello" });
    return this.plain([user("hello"), ...hello.response.messages, user(question)]);
  },
};

const chosen = client === "vercel" ? vercel : api === "chat" ? chat : viaResponses;
const results = [];
for (const [how, question] of JSON.parse(steps)) results.push([how, question, await chosen[how](question)]);
console.log(JSON.stringify(results));
