// Sends each model call to the proxy with its own attempt's token, by way of the context engine.

import { attemptOf, call } from "./runner.js";

// OpenClaw would take its uncompressed history out of the output cap, down to one token. The proxy
// knows what is really sent, and says when that is too long.
const NO_LIMIT = Number.MAX_SAFE_INTEGER;

// Without a policy OpenClaw rewrites tool calls' ids, and a Gemini signature then names no call.
export const keepingCallIds = {
  buildReplayPolicy: ({ modelId }) =>
    /gemini/i.test(modelId)
      ? { sanitizeThoughtSignatures: { allowBase64Only: true, includeCamelCase: true } }
      : {},
};

export const provider = {
  id: "soma",
  label: "SOMA Bench",
  auth: [],
  wrapStreamFn:
    ({ agentId: agent, streamFn }) =>
    async (model, context, options) => {
      const { baseUrl, token, engine } = attemptOf(agent);
      let messages = context.messages.map(withoutMinute);
      let systemPrompt = context.systemPrompt?.replace(NAMES, "Runtime: ");
      if (engine) {
        const assembled = await assemble(agent, messages, context.tools);
        messages = assembled.messages;
        if (assembled.addition) systemPrompt = `${assembled.addition}\n\n${systemPrompt ?? ""}`;
      }
      const headers = { ...model.headers, Authorization: `Bearer ${token}` };
      const request = { ...context, systemPrompt, messages };
      return streamFn({ ...model, baseUrl, headers, contextTokens: NO_LIMIT }, request, options);
    },
};

// These would differ between arms.
const MINUTE = /^\[\w{3} \d{4}-\d\d-\d\d \d\d:\d\d UTC\] /;
const NAMES = /^Runtime: agent=attempt-.*? \| host=\S+ \| /m;

function withoutMinute(message) {
  if (message.role !== "user") return message;
  const plain = (text) => text.replace(MINUTE, "");
  const part = (each) => (each.type === "text" ? { ...each, text: plain(each.text) } : each);
  const { content } = message;
  return { ...message, content: Array.isArray(content) ? content.map(part) : plain(content) };
}

async function assemble(agent, messages, tools) {
  const carriers = messages.filter((message) => message.runtimeContextCarrier);
  const shown = messages.filter((message) => !message.runtimeContextCarrier);
  const summary = messages.length === 1 && !tools?.length; // OpenClaw's own compaction
  const answer = await call("assemble", { agent, messages: shown, summary });
  return { ...answer, messages: answer.messages ? [...answer.messages, ...carriers] : messages };
}
