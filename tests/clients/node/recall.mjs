// node recall.mjs BASE_URL API MODEL CASES prints what the Vercel AI SDK made of each case's reply.

import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, api, model, cases] = process.argv.slice(2);
const llm = { model: createOpenAI({ baseURL, apiKey: "k" })[api](model), maxRetries: 0 };
const weather = tool({ inputSchema: z.object({ city: z.string() }) });

async function plain(options) {
  const result = await generateText(options);
  return [result, [result.content, result.response.body]];
}

async function stream(options) {
  const result = streamText({ ...options, includeRawChunks: true });
  const parts = [];
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
    parts.push(part);
  }
  return [result, parts];
}

const results = [];
for (const { messages: [{ content: system }, ...messages], is_stream, has_tool } of JSON.parse(cases)) {
  const options = { ...llm, system, messages, tools: has_tool ? { weather } : undefined };
  const [result, everything] = await (is_stream ? stream : plain)(options);
  const usage = await result.totalUsage;
  results.push({
    text: await result.text,
    calls: (await result.toolCalls).map((call) => [call.toolName, call.input]),
    usage: [usage.inputTokens, usage.inputTokenDetails.cacheReadTokens, usage.outputTokens],
    everything: JSON.stringify(everything),
  });
}
console.log(JSON.stringify(results));
