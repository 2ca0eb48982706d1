// The tabs Patch and Logs.

const file = ([name, text]) => box(name, "", true, () => element("pre", "", text));

function patchTab({ patch }) {
  if (!patch) return empty("No patch was captured.");
  const [name, blocks] = patch;
  if (!blocks.length) return empty("The agent changed nothing.");
  const lines = ([kind, text]) => text.split("\n").map((line) => element("span", kind, line));
  return [box(name, "", true, () => element("pre", "patch", blocks.flatMap(lines)))];
}

function logsTab({ logs, folder }) {
  return [
    folder && element("p", "quiet", "Everything is in ", element("code", "", folder)),
    ...(logs.length ? logs.map(file) : empty("The agent printed nothing.")),
  ];
}
