// The OpenClaw plugin that ties each agent to its attempt: its sandbox, its token, its transcript.

import fs from "node:fs";
import { registerSandboxBackend } from "openclaw/plugin-sdk/sandbox";
import { readSessionTranscriptEvents } from "openclaw/plugin-sdk/session-transcript-runtime";
import { keepingCallIds, provider } from "./model.js";
import { backend, withoutPreflight } from "./sandbox.js";

export default {
  id: "soma-host",
  register(api) {
    registerSandboxBackend("task", backend);
    const replayPolicy = api.pluginConfig?.keepCallIds ? keepingCallIds : {};
    api.registerProvider({ ...provider, ...replayPolicy });
    // Of several `before_tool_call` hooks only the last one's change holds. A policy comes before
    // them all, so a user's hook builds on its change.
    api.registerTrustedToolPolicy({
      id: "without-preflight",
      description: "Lets compound commands run in the task's sandbox.",
      evaluate: withoutPreflight,
    });
    api.registerGatewayMethod("soma.transcript", async ({ params: { file, session }, respond }) => {
      // To a file, since the gateway hangs up on a client rather than send it a large answer.
      const events = await readSessionTranscriptEvents(session);
      fs.writeFileSync(file, events.map((event) => `${JSON.stringify(event)}\n`).join(""));
      respond(true, {});
    });
  },
};
