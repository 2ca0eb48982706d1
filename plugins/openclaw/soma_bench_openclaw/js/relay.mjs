// Hands what the gateway wants of a task's sandbox to the runner. Each loopback connection opens
// with one line of JSON that holds the secret and the connection's kind:
//   call    the host plugin calls the runner and reads the answer
//   input   the input of an `exec` command, which ends when the connection does
//   output  that command's output
//   status  carries the command, and gets its exit code; closing it kills the command
//
// The end of the input must travel with the data, or it could overtake them. Bash cannot close one
// direction of a connection, so input and output have one each.

import { randomUUID } from "node:crypto";
import net from "node:net";

const COULD_NOT_RUN = 126;

export class Relay {
  secret = randomUUID();
  #runner;
  /** By id, each command's `params` and those of its three connections that have come. */
  #commands = new Map();

  constructor(runner) {
    this.#runner = runner;
  }

  /** Resolves with the port. */
  listen() {
    const options = { allowHalfOpen: true, noDelay: true };
    const server = net.createServer(options, (socket) => this.#accept(socket));
    return new Promise((done) => server.listen(0, "127.0.0.1", () => done(server.address().port)));
  }

  /** Takes more of a command's output from the runner. */
  output({ command_id, data }) {
    this.#commands.get(command_id)?.output.write(Buffer.from(data, "base64"));
  }

  async #accept(socket) {
    socket.on("error", () => socket.destroy());
    try {
      const { secret, kind, ...request } = JSON.parse(await firstLine(socket));
      if (secret !== this.secret) throw new Error("wrong secret");
      if (kind === "call") await this.#call(socket, request);
      else this.#join(socket, kind, request);
    } catch {
      socket.destroy();
    }
  }

  async #call(socket, { method, params }) {
    let answer;
    try {
      answer = { result: await this.#runner.call(method, params) };
    } catch (error) {
      answer = { error: error.message };
    }
    socket.resume().end(JSON.stringify(answer));
  }

  /** A command's connections come in any order, and it starts with the last. */
  #join(socket, kind, { id, params }) {
    const command = this.#commands.get(id) ?? {};
    this.#commands.set(id, command);
    command[kind] = socket;
    command.params ??= params;
    if (command.input && command.output && command.status) this.#exec(id, command);
  }

  async #exec(id, { input, output, status, params }) {
    const ended = this.#runner.call("exec", { ...params, command_id: id });
    const tell = (method, more) => {
      if (!this.#commands.has(id)) return;
      this.#runner.notify(method, { agent: params.agent, command_id: id, ...more });
    };
    forward(input, (data) => tell("input", { data }));
    const cancel = () => tell("cancel");
    status.on("end", cancel).on("error", cancel).resume();
    output.resume(); // nothing comes, but an unread connection would never close

    let code = COULD_NOT_RUN;
    try {
      code = await ended;
    } catch (error) {
      output.write(`${error.message}\n`);
    }
    this.#commands.delete(id);
    input.destroy();
    output.end();
    status.end(`${code}\n`);
  }
}

/** Sends each chunk in base64, and then null, also if the connection has ended already. */
async function forward(socket, send) {
  try {
    for await (const chunk of socket) send(chunk.toString("base64"));
  } catch {
    // A broken connection ends the input too.
  }
  send(null);
}

/** Leaves the socket paused, with what came after that line still to be read. */
function firstLine(socket) {
  const chunks = [];
  return new Promise((resolve, reject) => {
    function collect(chunk) {
      const end = chunk.indexOf("\n");
      if (end < 0) {
        chunks.push(chunk);
        return;
      }
      chunks.push(chunk.subarray(0, end));
      socket.pause().off("data", collect);
      socket.unshift(chunk.subarray(end + 1));
      resolve(Buffer.concat(chunks).toString());
    }
    socket.once("end", reject).on("data", collect);
  });
}
