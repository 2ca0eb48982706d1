// Stands in for the supervisor and the gateway: it calls the host plugin as OpenClaw would.

import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { text } from "node:stream/consumers";
import { Peer } from "./peer.mjs";
import { Relay } from "./relay.mjs";

const runner = new Peer({ start, file, exec, modelCall, output }, () => process.exit(0));
const relay = new Relay(runner);
const attempts = path.join(import.meta.dirname, "attempts");
let backend, provider;

function output(params) {
  relay.output(params);
}

async function start() {
  fs.mkdirSync(attempts);
  process.env.SOMA_ATTEMPTS = attempts;
  process.env.SOMA_RELAY_PORT = `${await relay.listen()}`;
  process.env.SOMA_RELAY_SECRET = relay.secret;
  ({ backend } = await import("./host/sandbox.js"));
  ({ provider } = await import("./host/model.js"));
}

function begin(agent, attempt) {
  fs.writeFileSync(path.join(attempts, agent), JSON.stringify(attempt));
  return backend.factory({ sessionKey: `agent:${agent}:explicit:${agent}` });
}

async function file({ operation, params }) {
  const handle = await begin("files", { workdir: "/" });
  return handle.createFsBridge({ sandbox: {} })[operation](params);
}

/** Without `input`, the command's stays open. The relay reads nothing for the first `busyMs`. */
async function exec({ command, input, busyMs }) {
  const handle = await begin("commands", { workdir: "/" });
  const { argv, env, cwd } = await handle.buildExecSpec({ command, env: {}, usePty: true });
  let stdin = "pipe";
  if (input !== null) {
    fs.writeFileSync("/tmp/input", input);
    stdin = fs.openSync("/tmp/input");
  }
  const child = spawn(argv[0], argv.slice(1), { env, cwd, stdio: [stdin, "pipe", "inherit"] });
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, busyMs);
  const [printed, [code]] = await Promise.all([text(child.stdout), once(child, "exit")]);
  child.stdin?.destroy();
  return { printed, code };
}

async function modelCall({ agent, preface, context }) {
  await begin(agent, { workdir: "/", preface });
  const send = provider.wrapStreamFn({ agentId: agent, streamFn: (_, request) => request });
  return send({}, context, {});
}
