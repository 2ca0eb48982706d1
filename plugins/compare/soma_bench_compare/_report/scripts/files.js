// The tabs Patch and Logs.

const whereIs = (words, path) => element("p", "source", `${words} `, element("code", "", path));

function fileBox(name, text, folder, open) {
  const content = () => [element("pre", "", text), whereIs("From", `${folder}/${name}`)];
  return box(name, "", open, content);
}

function patchTab({ patch, folder }) {
  if (!patch) return empty("No patch was captured.");
  const [name, blocks] = patch;
  if (!blocks.length) return empty("The agent changed nothing.");
  const lines = ([kind, text]) => text.split("\n").map((line) => element("span", kind, line));
  const content = () => [
    element("pre", "patch", blocks.flatMap(lines)),
    whereIs("From", `${folder}/${root.dataset.evidence}/${name}`),
  ];
  return [box(name, "", true, content)];
}

function logsTab({ logs, folder }) {
  const boxes = logs.map(([name, text]) => fileBox(name, text, folder, true));
  return [
    ...(logs.length ? boxes : empty("The agent printed nothing.")),
    folder && whereIs("Everything is in", folder),
  ];
}
