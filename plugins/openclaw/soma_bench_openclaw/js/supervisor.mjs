// Runs OpenClaw's gateway and joins it to the runner, which holds the other end of our stdio.
// When that closes, however the runner ended, the gateway goes too.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { GatewayClient } from "./client.mjs";
import { Peer } from "./peer.mjs";
import { Relay } from "./relay.mjs";

const home = path.dirname(import.meta.dirname);
const inHome = (...parts) => path.join(home, ...parts);
let gateway, client;

const output = (params) => relay.output(params);
const runner = new Peer({ start, run, abort, transcript, output }, () => exit(0));
const relay = new Relay(runner);

function exit(code, why) {
  if (why) console.error(`[supervisor] ${why}`);
  gateway?.kill("SIGKILL");
  process.exit(code);
}

async function lost(how) {
  await sleep(500); // if it died, its exit says more
  exit(1, `the gateway ${how}`);
}

/** Resolves when the gateway takes requests. `args` are Node's, and lack only the port. */
async function start({ args, config, bundledPlugins }) {
  for (const folder of ["state", "tmp", "attempts", "no-skills"]) {
    fs.mkdirSync(inHome(folder), { mode: 0o700 });
  }
  fs.writeFileSync(inHome("state", "openclaw.json"), JSON.stringify(config));
  const port = await freePort();
  const token = randomUUID();
  // On the local sandbox, the user's own settings for OpenClaw or Node must not reach it.
  const inherited = Object.entries(process.env).filter(([name]) => !/^(OPENCLAW|NODE)_/.test(name));
  gateway = spawn(process.execPath, [...args, `${port}`], {
    cwd: home,
    stdio: ["ignore", 2, 2],
    env: {
      ...Object.fromEntries(inherited),
      HOME: home,
      TMPDIR: inHome("tmp"),
      TZ: "UTC",
      NO_COLOR: "1",
      // It has many threads, and each would keep its own spare memory. Neither setting is a limit.
      NODE_OPTIONS: "--max-semi-space-size=8",
      MALLOC_ARENA_MAX: "2",
      OPENCLAW_STATE_DIR: inHome("state"),
      OPENCLAW_CONFIG_PATH: inHome("state", "openclaw.json"),
      OPENCLAW_GATEWAY_TOKEN: token,
      OPENCLAW_OFFLINE: "1",
      OPENCLAW_NO_AUTO_UPDATE: "1",
      OPENCLAW_NO_RESPAWN: "1",
      OPENCLAW_DISABLE_BONJOUR: "1",
      OPENCLAW_SKIP_CHANNELS: "1",
      OPENCLAW_DISABLE_BUNDLED_PLUGINS: bundledPlugins ? "0" : "1",
      OPENCLAW_BUNDLED_SKILLS_DIR: inHome("no-skills"), // or it reads its own, which no agent gets
      OPENCLAW_EXEC_SHELL_SNAPSHOT: "0",
      SOMA_ATTEMPTS: inHome("attempts"),
      SOMA_RELAY_PORT: `${await relay.listen()}`,
      SOMA_RELAY_SECRET: relay.secret,
    },
  });
  gateway.on("exit", (code, signal) => {
    const how = signal ?? `code ${code}`;
    exit(1, `the gateway ended with ${how}`);
  });
  while (!client) {
    try {
      client = await GatewayClient.connect(port, token, lost);
    } catch (error) {
      // While it starts, it first takes no connection and then says that it is unavailable.
      if (error.refusal && error.refusal.code !== "UNAVAILABLE") throw error;
      await sleep(200);
    }
  }
}

/** One turn. The host plugin reads `attempt` from a file, which lasts as long as the turn. */
async function run({ attempt, request }) {
  const file = inHome("attempts", request.agentId);
  fs.writeFileSync(file, JSON.stringify(attempt));
  try {
    return await client.request("agent", request);
  } catch (error) {
    if (!error.refusal) return await lost(`failed: ${error.message}`);
    return { status: "error", error: error.refusal };
  } finally {
    fs.rmSync(file); // so that upkeep after the turn cannot call the model
  }
}

function abort({ sessionKey, runId }) {
  return client.request("chat.abort", { sessionKey, runId });
}

/** Resolves with the path of a file that holds it. */
async function transcript(session) {
  const file = inHome("tmp", `${session.agentId}.jsonl`);
  await client.request("soma.transcript", { file, session });
  return file;
}

function freePort() {
  return new Promise((resolve) => {
    const probe = net.createServer().listen(0, "127.0.0.1", () => {
      const { port } = probe.address();
      probe.close(() => resolve(port));
    });
  });
}
