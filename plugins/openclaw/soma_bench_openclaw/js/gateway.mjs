// Starts the default release's gateway without its command line: `gateway.mjs PACKAGE PORT`.
// `openclaw gateway run` spends half of its time migrating and repairing the state folder, and ours
// is new. The server still validates the configuration.
// The files named here are those of OpenClaw 2026.9.6.

import fs from "node:fs";
import { registerHooks } from "node:module";
import path from "node:path";
import { pathToFileURL } from "node:url";
import v8 from "node:v8";

const [folder, portText] = process.argv.slice(2);
const port = Number(portText);
const dist = pathToFileURL(`${fs.realpathSync(folder)}/dist/`).href;
const load = (file) => import(dist + file);
process.title = "openclaw-gateway"; // as OpenClaw's own command has it

// Optimising OpenClaw's WebAssembly parser of shell commands takes 500 MB for a moment.
v8.setFlagsFromString("--no-wasm-dynamic-tiering");
v8.setFlagsFromString("--no-wasm-tier-up");

// Each agent gets new threads and processes, which load the same modules as the last one's.
process.env.NODE_COMPILE_CACHE = path.join(process.env.TMPDIR, "node-compile-cache");

// OpenClaw's files import each other many thousand times, and Node would ask the disk each time.
registerHooks({
  resolve(specifier, context, resolveAsUsual) {
    const isSibling = /^\.\/[^/]+\.mjs$/.test(specifier) && context.parentURL?.startsWith(dist);
    if (!isSibling || !context.conditions.includes("import")) {
      return resolveAsUsual(specifier, context);
    }
    return { url: new URL(specifier, context.parentURL).href, shortCircuit: true };
  },
});

const { enableConsoleCapture, setConsoleTimestampPrefix } = await load("console-Bu4DkpzH.mjs");
enableConsoleCapture();
setConsoleTimestampPrefix(true);

// With this, a broken connection or an aborted call does not end the process.
const { installUnhandledRejectionHandler } = await load("unhandled-rejections-BrGfFgus.mjs");
installUnhandledRejectionHandler();

const { readConfigFileSnapshotWithPluginMetadata: readConfig } = await load("config/config.js");
const { acquireGatewayLock } = await load("gateway-lock-Iihe0f2N.mjs");
const { assertOpenClawDatabasesReady } = await load("openclaw-database-preflight-DwZaE6VW.mjs");
const { startGatewayServer } = await load("server-DyDGcTL8.mjs");
try {
  // Kept for as long as the process lives, since the lock holds open files.
  globalThis.somaGatewayLock = await acquireGatewayLock({ port });
  // Otherwise the first turn makes this check, while other turns are creating their databases.
  await assertOpenClawDatabasesReady({ env: process.env, operation: "gateway-startup" });
  const config = await readConfig({ observe: false });
  // The runner reads these, since one may say that a user's plugin was not found.
  for (const each of config.snapshot.warnings) console.warn(`${each.path}: ${each.message}`);
  await startGatewayServer(port, { startupConfigSnapshotRead: config, sidecarStartup: "defer" });
} catch (error) {
  console.error(error.message);
  process.exit(1);
}
