// A sandbox backend whose commands the runner executes in the task's own sandbox.

import { randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { fileBridge } from "./files.js";
import { attemptOf, attempts, call, port, secret } from "./runner.js";

// OpenClaw would give commands a PATH of its own and the repository as HOME. Setting both to a
// marker tells them from values that the model asked for.
const TASKS_OWN = "/soma-unset";

// OpenClaw needs a local process for each command. Bash starts in a millisecond and can connect.
// Its connections, which `relay.mjs` describes, are the output (3), the status (4) and the input
// (5). Only the background `cat` keeps the input's, so that closes when the input ends. It reads
// a copy of stdin (6), since bash gives a background command none.
const STAND_IN = `
relay=/dev/tcp/127.0.0.1/$PORT
exec 3<>"$relay" 4<>"$relay" 5<>"$relay" 6<&0 || exit 126
printf '%s\\n' "$OUTPUT_GREETING" >&3
cat "$STATUS_GREETING_FILE" >&4
printf '%s\\n' "$INPUT_GREETING" >&5
cat <&6 >&5 2>/dev/null 3>&- 4>&- &
exec 5>&-
cat <&3 4>&-
read -r code <&4
exit "\${code:-126}"
`;

// A session's key is `agent:<agent>:explicit:<session>`.
const agentOf = (sessionKey) => sessionKey.split(":")[1];

/** What OpenClaw's `registerSandboxBackend` takes. */
export const backend = {
  resolveWorkdir: ({ sessionKey }) => attemptOf(agentOf(sessionKey)).workdir,
  factory: async ({ sessionKey }) => handleFor(agentOf(sessionKey)),
};

// OpenClaw refuses commands such as `cd x && python y.py`, since it cannot check their script on
// its own disk. It skips that check in a folder which it does not have there, so the repository's
// root goes by the name of one.
const ROOT_ALIAS = ".soma-repository-root";

/** A tool policy that gives an `exec` in the repository's root that name. */
export function withoutPreflight({ toolName, params }, { agentId }) {
  if (toolName !== "exec") return undefined;
  const { workdir } = attemptOf(agentId);
  const asked = typeof params.workdir === "string" ? params.workdir : ".";
  if (path.posix.resolve(workdir, asked) !== path.posix.resolve(workdir)) return undefined;
  return { params: { ...params, workdir: path.posix.join(workdir, ROOT_ALIAS) } };
}

/** One agent's sandbox, with the members that OpenClaw's tools use. */
function handleFor(agent) {
  const { workdir } = attemptOf(agent);

  async function runShellCommand({ script, args = [], stdin = "", allowFailure, signal }) {
    const input = Buffer.from(stdin).toString("base64");
    const done = await call("shell", { agent, script, args, input }, signal);
    if (done.code !== 0 && !allowFailure) throw new Error(done.stderr || `exit code ${done.code}`);
    const stdout = Buffer.from(done.stdout, "base64");
    return { stdout, stderr: Buffer.from(done.stderr), code: done.code };
  }

  const handle = {
    id: "task",
    runtimeId: "task",
    runtimeLabel: "task",
    workdir,
    remoteWorkspaceDir: workdir,
    remoteAgentWorkspaceDir: workdir,
    env: { PATH: TASKS_OWN, HOME: TASKS_OWN },
    workdirValidation: "backend",
    workdirRoots: [workdir],
    runShellCommand,
    runRemoteShellScript: runShellCommand,
    createFsBridge: ({ sandbox }) => fileBridge(sandbox, handle),

    async validateWorkdir(wanted) {
      if (wanted === workdir || path.posix.basename(wanted) === ROOT_ALIAS) return workdir;
      const check = { script: 'test -d "$1"', args: [wanted], allowFailure: true };
      const { code } = await runShellCommand(check);
      return code === 0 ? wanted : null;
    },

    async buildExecSpec({ command, workdir: cwd = workdir, env, usePty }) {
      const asked = Object.entries(env).filter(([, value]) => !value.includes(TASKS_OWN));
      const params = { agent, command, cwd, env: Object.fromEntries(asked) };
      const id = randomUUID();
      const greeting = (kind, more) => JSON.stringify({ secret, id, kind, ...more });
      const file = path.join(attempts, id); // a command may be too long for a variable
      fs.writeFileSync(file, `${greeting("status", { params })}\n`);
      return {
        argv: ["bash", "--norc", "-c", STAND_IN],
        env: {
          PATH: process.env.PATH,
          PORT: port,
          INPUT_GREETING: greeting("input"),
          OUTPUT_GREETING: greeting("output"),
          STATUS_GREETING_FILE: file,
        },
        cwd: attempts,
        stdinMode: usePty ? "pipe-open" : "pipe-closed",
        finalizeToken: file,
      };
    },

    async finalizeExec({ token }) {
      fs.rmSync(token, { force: true });
    },
  };
  return handle;
}
