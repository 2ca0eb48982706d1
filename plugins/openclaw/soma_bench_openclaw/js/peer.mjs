// Calls in both directions over this process's stdio, one JSON object a line. `_peer.py` is the
// other end. A message without an id wants no answer.

export class Peer {
  #waiting = new Map();
  #nextId = 1;
  #write = process.stdout.write.bind(process.stdout);

  /** `handlers` answer the runner's calls. `onClose` is called when the runner has gone. */
  constructor(handlers, onClose) {
    this.handlers = handlers;
    process.stdout.write = process.stderr.write.bind(process.stderr); // stray prints go to the log
    process.stdout.on("error", onClose);
    process.stdin.on("end", onClose).on("error", onClose);
    onLines(process.stdin, (line) => this.#receive(JSON.parse(line)));
  }

  call(method, params) {
    const id = this.#nextId++;
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, { resolve, reject });
      this.#send({ id, method, params });
    });
  }

  notify(method, params) {
    this.#send({ method, params });
  }

  #send(message) {
    this.#write(`\n${JSON.stringify(message)}\n`); // a child may have left a line unfinished
  }

  #receive(message) {
    if (message.method) this.#handle(message);
    else this.#settle(message);
  }

  #settle({ id, result, error }) {
    const { resolve, reject } = this.#waiting.get(id);
    this.#waiting.delete(id);
    if (error === undefined) resolve(result);
    else reject(new Error(error));
  }

  async #handle({ id, method, params }) {
    try {
      const result = (await this.handlers[method](params)) ?? null;
      if (id) this.#send({ id, result });
    } catch (error) {
      console.error(error);
      if (id) this.#send({ id, error: String(error?.message ?? error) });
    }
  }
}

// Not `readline`, which also breaks lines at U+2028, a character that JSON leaves unescaped.
function onLines(stream, handle) {
  let unfinished = "";
  stream.setEncoding("utf8").on("data", (chunk) => {
    const lines = chunk.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    lines.filter(Boolean).forEach(handle);
  });
}
