// The gateway's WebSocket protocol, as far as `openclaw agent` uses it.

import { randomUUID } from "node:crypto";

const SILENT_MINUTES = 5; // it sends a tick twice a minute

export class GatewayClient {
  #silentMinutes = 0;
  #socket;
  #waiting = new Map();

  /** `onLost` is told how the gateway went, if it hangs up or falls silent later. */
  static async connect(port, token, onLost) {
    const client = new GatewayClient();
    await client.#open(port);
    try {
      await client.request("connect", {
        minProtocol: 3,
        maxProtocol: 9,
        client: { id: "gateway-client", version: "1", platform: process.platform, mode: "backend" },
        role: "operator",
        scopes: ["operator.admin"],
        auth: { token },
      });
    } catch (error) {
      client.#socket.close();
      throw error;
    }
    client.#socket.addEventListener("close", ({ code }) => onLost(`hung up (${code})`));
    setInterval(() => {
      client.#silentMinutes += 1;
      if (client.#silentMinutes > SILENT_MINUTES) onLost("stopped answering");
    }, 60e3);
    return client;
  }

  /** Resolves with the final answer: `agent` first says only that it accepted the run. */
  request(method, params) {
    const id = randomUUID();
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, { resolve, reject });
      this.#socket.send(JSON.stringify({ type: "req", id, method, params }));
    });
  }

  /** Resolves when the gateway has greeted us. */
  #open(port) {
    this.#socket = new WebSocket(`ws://127.0.0.1:${port}`);
    return new Promise((resolve, reject) => {
      const closed = ({ code, reason }) => {
        const error = new Error(`the gateway closed the connection (${code} ${reason})`);
        reject(error);
        for (const request of this.#waiting.values()) request.reject(error);
      };
      this.#socket.addEventListener("error", closed);
      this.#socket.addEventListener("close", closed);
      this.#socket.addEventListener("message", ({ data }) => {
        this.#silentMinutes = 0;
        const frame = JSON.parse(data);
        if (frame.event === "connect.challenge") resolve();
        else if (frame.type === "res") this.#answer(frame);
      });
    });
  }

  /** An error with a `refusal` is the gateway's own answer, and not a lost connection. */
  #answer({ id, ok, payload, error }) {
    if (!this.#waiting.has(id) || (ok && payload?.status === "accepted")) return;
    const { resolve, reject } = this.#waiting.get(id);
    this.#waiting.delete(id);
    if (ok) resolve(payload);
    else reject(Object.assign(new Error(error?.message), { refusal: error }));
  }
}
