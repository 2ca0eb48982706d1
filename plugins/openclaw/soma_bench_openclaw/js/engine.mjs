// Hosts a context-engine plugin for one attempt, on a copy of its folder.
//
// OpenClaw's own slot shows an engine only the turns before the current one, and a task is a
// single turn. So the runner calls `assemble` here, with the conversation, before each model call.

import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { Peer } from "./peer.mjs";
import { CompressionService } from "./service.mjs";

const home = path.dirname(import.meta.dirname);
const folder = path.join(home, "plugin");
const ignored = new Set(); // the parts of the plugin API that it has used to no effect
let engine, service;

new Peer({ load, assemble }, () => process.exit(0));

/** Sets the plugin's folder and process up, and makes its engine. */
async function load({ id, entry, source, venv, openclaw }) {
  if (!fs.existsSync(folder)) copy(source, venv, openclaw);
  process.chdir(folder);
  Object.assign(process.env, { HOME: home, OPENCLAW_STATE_DIR: path.join(home, "state") });
  if (venv) process.env.PATH = `${venv}/bin:${process.env.PATH}`;
  service = new CompressionService(id, folder);
  process.env.SOMA_COMPRESSION_SERVICE_URL = await service.listen();

  const exported = (await import(pathToFileURL(path.join(folder, entry)))).default;
  const plugin = exported?.default ?? exported; // a compiled CommonJS module nests it
  const factories = new Map();
  const api = apiFor(id, (name, factory) => factories.set(name, factory));
  if (typeof plugin === "function") await plugin(api);
  else if (typeof plugin?.register === "function") await plugin.register(api);
  else throw new Error(`${entry} has no default export with register(api)`);

  const factory = factories.get(id) ?? [...factories.values()][0];
  if (!factory) throw new Error("register(api) did not call api.registerContextEngine");
  engine = await factory({ config: {}, agentDir: home, workspaceDir: home });
  if (typeof engine?.assemble !== "function") throw new Error("the engine has no assemble method");
  return { ownsCompaction: Boolean(engine.info?.ownsCompaction) };
}

async function assemble(params) {
  service.fault = null;
  const availableTools = new Set(params.availableTools);
  const result = await engine.assemble({ ...params, availableTools });
  if (service.fault) throw service.fault; // even if the plugin carried on without its miner
  const addition = String(result?.systemPromptAddition ?? "").trim();
  return { messages: result?.messages ?? null, addition, ignored: [...ignored] };
}

/** The plugin may write beside its code, but the folder that it is given is read-only. */
function copy(source, venv, openclaw) {
  fs.mkdirSync(folder);
  for (const name of fs.readdirSync(source)) {
    const from = path.join(source, name);
    const to = path.join(folder, name);
    if (name === "node_modules") fs.symlinkSync(from, to);
    else fs.cpSync(from, to, { recursive: true, verbatimSymlinks: true });
  }
  if (venv) fs.symlinkSync(venv, path.join(folder, ".soma-openclaw-venv"));
  fs.mkdirSync(path.join(home, "state"));
  fs.mkdirSync(path.join(home, "node_modules"));
  fs.symlinkSync(openclaw, path.join(home, "node_modules", "openclaw")); // for its plugin SDK
}

/** What `register(api)` gets. Any other way to register something is accepted and noted. */
function apiFor(id, registerContextEngine) {
  const log = console.error;
  const api = {
    id,
    name: id,
    config: {},
    pluginConfig: {},
    registrationMode: "full",
    logger: { debug: log, info: log, warn: log, error: log },
    resolvePath: (file) => path.resolve(folder, file),
    registerCli() {},
    registerContextEngine,
  };
  return new Proxy(api, {
    get(_, name) {
      if (name in api) return api[name];
      if (/^(on$|register)/.test(String(name))) return () => ignored.add(`api.${name}`);
      return undefined;
    },
  });
}
