// The same hook for OpenClaw, whose hooks are plugins. `brief` itself runs in the task's sandbox.

const CHATTY = /^\s*((python3? -m )?(pytest|unittest)|git log|find|ls)\b/;

function throughBrief({ toolName, params }) {
  if (toolName !== "exec" || !CHATTY.test(params.command)) return undefined;
  const quoted = `'${params.command.replaceAll("'", "'\\''")}'`;
  return { params: { ...params, command: `brief run ${quoted}` } };
}

export default {
  id: "brief",
  register(api) {
    api.on("before_tool_call", throughBrief);
  },
};
