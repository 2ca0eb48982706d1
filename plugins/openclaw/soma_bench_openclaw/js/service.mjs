// `$SOMA_COMPRESSION_SERVICE_URL/compress`, for plugins that do not start `base_miner.py` themselves.

import { spawn } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import path from "node:path";
import { json, text } from "node:stream/consumers";

export class CompressionService {
  /** Why the miner last failed. */
  fault = null;

  constructor(id, folder) {
    this.id = id;
    this.folder = folder;
  }

  /** Resolves with its address. */
  async listen() {
    const server = http.createServer(async (request, response) => {
      const reply = (status, body) =>
        response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
      if (request.url !== "/compress") return reply(404, { error: "only /compress is served" });
      try {
        reply(200, await this.#compress(await json(request)));
      } catch (error) {
        this.fault = error;
        reply(500, { error: error.message });
      }
    });
    server.keepAliveTimeout = 0; // or a connection might close just as it is used again
    await once(server.listen(0, "127.0.0.1"), "listening");
    return `http://127.0.0.1:${server.address().port}`;
  }

  async #compress({ messages, session_id, session_key, current_token_count }) {
    const result = await this.#runMiner({
      pluginId: this.id,
      pluginName: this.id,
      pluginDir: this.folder,
      sourceHook: "assemble",
      params: {
        messages,
        sessionId: session_id,
        sessionKey: session_key,
        currentTokenCount: current_token_count,
      },
    });
    const { baseMiner, compaction, compacted } = result;
    const used = baseMiner?.changed || baseMiner?.pruned || compaction?.compacted || compacted;
    if (!used) return { compress: false, trajectory: null };
    return { compress: true, trajectory: result };
  }

  async #runMiner(payload) {
    const python = path.join(this.folder, ".soma-openclaw-venv", "bin", "python");
    const miner = spawn(python, ["base_miner.py", "assemble"], { cwd: this.folder });
    let stderrTail = "";
    miner.stderr.on("data", (chunk) => {
      process.stderr.write(chunk);
      stderrTail = (stderrTail + chunk).slice(-400);
    });
    miner.stdin.on("error", () => {}); // if it ends without reading, its exit code says why
    miner.stdin.end(JSON.stringify(payload));
    const [output, [code, signal]] = await Promise.all([text(miner.stdout), once(miner, "close")]);
    if (code !== 0) {
      throw new Error(`base_miner.py ended with ${signal ?? code}: ${stderrTail.trim()}`);
    }
    // A miner may print other things before its answer.
    const answer = parse(output) ?? parse(output.trim().split("\n").at(-1));
    if (answer?.ok === false) throw new Error(`base_miner.py failed: ${answer.error}`);
    if (answer?.result) return answer.result;
    throw new Error('`base_miner.py assemble` did not print {"ok": true, "result": ...}');
  }
}

function parse(output) {
  try {
    return JSON.parse(output);
  } catch {
    return undefined;
  }
}
