// The plugin's way to the runner, through the supervisor's relay.

import fs from "node:fs";
import net from "node:net";
import path from "node:path";

export const port = process.env.SOMA_RELAY_PORT;
export const secret = process.env.SOMA_RELAY_SECRET;
export const attempts = process.env.SOMA_ATTEMPTS;

/** What the runner said about the attempt that this agent works on. */
export function attemptOf(agent) {
  return JSON.parse(fs.readFileSync(path.join(attempts, agent), "utf8"));
}

/** Resolves with the runner's answer. `params.agent` says which attempt's handler gets it. */
export async function call(method, params, signal) {
  const socket = net.connect({ host: "127.0.0.1", port: Number(port), noDelay: true, signal });
  socket.write(`${JSON.stringify({ secret, kind: "call", method, params })}\n`);
  const answer = Buffer.concat(await socket.toArray());
  const { result, error } = JSON.parse(answer.toString());
  if (error !== undefined) throw new Error(error);
  return result;
}
