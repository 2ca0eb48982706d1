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
const STAND_IN = `
exec 3<>"/dev/tcp/127.0.0.1/$PORT" 4<>"/dev/tcp/127.0.0.1/$PORT" 5<&0 || exit 126
cat "$REQUEST" >&4
printf '%s\\n' "$HELLO" >&3
{ cat <&5 4>&-; echo >&4; } >&3 2>/dev/null &
cat <&3 4>&-
read -r code <&4
exit "\${code:-126}"
`;

const agentOf = (sessionKey) => sessionKey.split(":")[1];

export const backend = {
  resolveWorkdir: ({ sessionKey }) => attemptOf(agentOf(sessionKey)).workdir,
  factory: async ({ sessionKey }) => handleFor(agentOf(sessionKey)),
};

// OpenClaw refuses commands such as `cd x && python y.py`, since it cannot check their script on
// its own disk. It skips that check in a folder which it does not have there, so the repository's
// root goes by the name of one.
const ROOT_ALIAS = ".soma-repository-root";

export function withoutPreflight({ toolName, params }, { agentId }) {
  if (toolName !== "exec") return undefined;
  const { workdir } = attemptOf(agentId);
  const asked = typeof params.workdir === "string" ? params.workdir : ".";
  if (path.posix.resolve(workdir, asked) !== path.posix.resolve(workdir)) return undefined;
  return { params: { ...params, workdir: path.posix.join(workdir, ROOT_ALIAS) } };
}

function handleFor(agent) {
  const { workdir } = attemptOf(agent);

  async function runShellCommand({ script, args = [], stdin = "", allowFailure, signal }) {
    const input = Buffer.from(stdin).toString("base64");
    const done = await call("shell", { agent, script, args, input }, signal);
    const [stdout, stderr] = [Buffer.from(done.stdout, "base64"), Buffer.from(done.stderr)];
    if (done.code !== 0 && !allowFailure) throw new Error(done.stderr || `exit code ${done.code}`);
    return { stdout, stderr, code: done.code };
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
      return (await runShellCommand(check)).code === 0 ? wanted : null;
    },

    async buildExecSpec({ command, workdir: cwd = workdir, env, usePty }) {
      const asked = Object.entries(env).filter(([, value]) => !value.includes(TASKS_OWN));
      const params = { agent, command, cwd, env: Object.fromEntries(asked) };
      const ticket = randomUUID();
      const request = path.join(attempts, ticket); // a command may be too long for an argument
      fs.writeFileSync(request, `${JSON.stringify({ secret, ticket, kind: "status", params })}\n`);
      const hello = JSON.stringify({ secret, ticket, kind: "stdio" });
      return {
        argv: ["bash", "--norc", "-c", STAND_IN],
        env: { PATH: process.env.PATH, PORT: port, REQUEST: request, HELLO: hello },
        cwd: attempts,
        stdinMode: usePty ? "pipe-open" : "pipe-closed",
        finalizeToken: request,
      };
    },

    async finalizeExec({ token }) {
      fs.rmSync(token, { force: true });
    },
  };
  return handle;
}
