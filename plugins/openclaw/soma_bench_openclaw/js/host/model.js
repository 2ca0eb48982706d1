// Sends each model call to the proxy with its own attempt's token, by way of the context engine.

import { attemptOf, call } from "./runner.js";

// OpenClaw would take its uncompressed history out of the output cap, down to one token. The proxy
// knows what is really sent, and says when that is too long.
const NO_LIMIT = Number.MAX_SAFE_INTEGER;

// What OpenClaw adds that would differ between arms: the time, and the agent's and host's names.
const MINUTE = /^\[\w{3} \d{4}-\d\d-\d\d \d\d:\d\d UTC\] /;
const NAMES = /^Runtime: agent=attempt-.*? \| host=\S+ \| /m;

/** The agents whose first call has been checked for those. */
const checkedAgents = new Set();

// Without a policy OpenClaw rewrites tool calls' ids, and a Gemini signature then names no call.
export const keepingCallIds = {
  buildReplayPolicy({ modelId }) {
    if (!/gemini/i.test(modelId)) return {};
    return { sanitizeThoughtSignatures: { allowBase64Only: true, includeCamelCase: true } };
  },
};

/** What OpenClaw's `registerProvider` takes. */
export const provider = {
  id: "soma",
  label: "SOMA Bench",
  auth: [],
  wrapStreamFn({ agentId, streamFn }) {
    return async (model, context, options) => {
      const attempt = attemptOf(agentId);
      const request = await requestFor(agentId, attempt, context);
      const headers = { ...model.headers, Authorization: `Bearer ${attempt.token}` };
      const proxied = { ...model, baseUrl: attempt.baseUrl, headers, contextTokens: NO_LIMIT };
      return streamFn(proxied, request, options);
    };
  },
};

async function requestFor(agent, attempt, context) {
  let messages = context.messages.map(withoutMinute);
  let systemPrompt = context.systemPrompt?.replace(NAMES, "Runtime: ");
  if (!checkedAgents.has(agent)) {
    checkedAgents.add(agent);
    await warnOfDifferences(agent, attempt.preface, systemPrompt, messages);
  }
  if (attempt.engine) {
    const assembled = await assemble(agent, messages, context.tools);
    messages = assembled.messages;
    if (assembled.addition) systemPrompt = `${assembled.addition}\n\n${systemPrompt ?? ""}`;
  }
  return { ...context, systemPrompt, messages };
}

function withoutMinute(message) {
  if (message.role !== "user") return message;
  if (!Array.isArray(message.content)) {
    return { ...message, content: message.content.replace(MINUTE, "") };
  }
  const content = message.content.map((part) => {
    if (part.type !== "text") return part;
    return { ...part, text: part.text.replace(MINUTE, "") };
  });
  return { ...message, content };
}

/** The patterns follow one release's wording, so this looks at what they have left. */
async function warnOfDifferences(agent, preface, systemPrompt, messages) {
  const warn = (cause) => {
    const text = `${cause}, so prompts may differ between arms. Use the default OpenClaw release.`;
    return call("warn", { agent, text });
  };
  if (systemPrompt?.includes(agent)) await warn("OpenClaw's system prompt holds the agent's name");
  if (textsOf(messages).some((text) => text.indexOf(preface) > 0)) {
    await warn("OpenClaw puts something before the task's text");
  }
}

function textsOf(messages) {
  return messages.flatMap(({ content }) => {
    if (!Array.isArray(content)) return [content];
    return content.filter((part) => part.type === "text").map((part) => part.text);
  });
}

/** The engine is not shown OpenClaw's closing note on background commands, the "carrier". */
async function assemble(agent, messages, tools) {
  const carriers = messages.filter((message) => message.runtimeContextCarrier);
  const shown = messages.filter((message) => !message.runtimeContextCarrier);
  const summary = messages.length === 1 && !tools?.length; // OpenClaw's own compaction
  const answer = await call("assemble", { agent, messages: shown, summary });
  if (!answer.messages) return { ...answer, messages };
  return { ...answer, messages: [...answer.messages, ...carriers] };
}
