// The file tools' access to the repository. OpenClaw's own remote bridge decides which paths are
// allowed, but it needs python3 in the image and about ten commands an operation. These need
// only `sh`, and one.

import { createRemoteShellSandboxFsBridge } from "openclaw/plugin-sdk/sandbox";

// Exit codes of the scripts below that are answers, not failures.
const MISSING = 44;
const EXISTS = 45;

const LARGEST_READ = 64 << 20;

// In each script $1 is the path. The closing slash keeps the parent of `/name` from being empty.
const PARENTS = '[ -z "$2" ] || mkdir -p "${1%/*}/" || exit';

const READ = `
[ -e "$1" ] || exit ${MISSING}
[ -f "$1" ] || { echo "Not a regular file: $1" >&2; exit 1; }
head -c "$2" < "$1"`;
const WRITE = `
[ -f "$1" ] || [ ! -e "$1" ] || { echo "Not a regular file: $1" >&2; exit 1; }
${PARENTS}
cat > "$1"`;
const CREATE = `
[ ! -e "$1" ] && [ ! -L "$1" ] || exit ${EXISTS}
${PARENTS}
set -C; cat > "$1"`;
const REMOVE = `
[ -e "$1" ] || [ -L "$1" ] || exit ${MISSING}
if [ -n "$2" ]; then rm -rf "$1"
elif [ -d "$1" ] && [ ! -L "$1" ]; then rmdir "$1"
else rm -f "$1"
fi`;
const RENAME = 'mkdir -p "${2%/*}/" && mv -f "$1" "$2"';
// The second form of `stat` is for macOS.
const STAT = `
if [ -f "$1" ]; then echo file; elif [ -d "$1" ]; then echo directory
elif [ -e "$1" ]; then echo other; else exit ${MISSING}; fi
stat -L -c '%s %Y' "$1" 2>/dev/null || stat -L -f '%z %m' "$1"`;

const flag = (value) => (value ? "yes" : "");
const notFound = (path) =>
  Object.assign(new Error(`Sandbox file not found: ${path}`), { code: "ENOENT" });

/** What OpenClaw's file tools call. `runtime` is the sandbox's handle. */
export function fileBridge(sandbox, runtime) {
  const stock = createRemoteShellSandboxFsBridge({ sandbox, runtime });
  const locate = (filePath, cwd) => stock.resolvePath({ filePath, cwd }).containerPath;

  async function run(script, { filePath, cwd, data = "", encoding, signal }, ...more) {
    const path = locate(filePath, cwd);
    const stdin = Buffer.from(data, encoding);
    const args = [path, ...more];
    const done = await runtime.runShellCommand({ script, args, stdin, signal, allowFailure: true });
    if (![0, MISSING, EXISTS].includes(done.code)) {
      throw new Error(done.stderr.toString().trim() || `${path}: exit code ${done.code}`);
    }
    return { ...done, path };
  }

  return {
    pathMappings: stock.pathMappings,
    resolvePath: (params) => stock.resolvePath(params),

    async readFile(params) {
      const limit = Math.min(params.maxBytes ?? Infinity, LARGEST_READ);
      const { code, stdout, path } = await run(READ, params, `${limit + 1}`);
      if (code === MISSING) throw notFound(path);
      if (stdout.length > limit) throw new Error(`${path} is over the limit of ${limit} bytes`);
      return stdout;
    },

    async writeFile(params) {
      await run(WRITE, params, flag(params.mkdir !== false));
    },

    async createFileExclusive(params) {
      const { code } = await run(CREATE, params, flag(params.mkdir !== false));
      return code === EXISTS ? "exists" : "created";
    },

    async mkdirp(params) {
      if (locate(params.filePath, params.cwd) === runtime.workdir) return;
      await run('mkdir -p "$1"', params);
    },

    async remove(params) {
      const { code, path } = await run(REMOVE, params, flag(params.recursive));
      if (code === MISSING && params.force === false) throw notFound(path);
    },

    async rename({ from, to, cwd, signal }) {
      await run(RENAME, { filePath: from, cwd, signal }, locate(to, cwd));
    },

    async stat(params) {
      const { code, stdout } = await run(STAT, params);
      if (code === MISSING) return null;
      const [type, size, seconds] = stdout.toString().split(/\s+/);
      return { type, size: Number(size), mtimeMs: Number(seconds) * 1000 };
    },
  };
}
