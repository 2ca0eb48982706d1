// The tab Tests: what failed, and only then all that the grader left.

const OPEN_FAILURES = 12; // further ones start folded
const FAILING_LINE = /^E {2}|\bFAIL|\bERROR\b|Error\b|\bnot ok\b|\bpanicked\b/;

function output(text) {
  const line = (each) => (FAILING_LINE.test(each) ? element("mark", "", each) : each);
  return element("pre", "", text.split(/(?<=\n)/).map(line));
}

function failure([name, note, file, text], open, folder) {
  const content = () => {
    if (text) return [output(text), file && whereIs("From", `${folder}/${file}`)];
    if (file) return whereIs("Its output is left out here. It is in", `${folder}/${file}`);
    return whereIs("No output was found for it in", folder);
  };
  return box(name, note, open && Boolean(text), content, "failure");
}

function testsTab({ grading, folder, failure: message }) {
  const { verdict, counts = [], lastWords, failed = [], unnamed } = grading;
  const { files = [], otherFiles, findings } = grading;
  const evidence = `${folder}/${root.dataset.evidence}`;
  const areNews = lastWords && !message.includes(lastWords[1]);
  const isAllThereIs = !failed.length && !lastWords;
  const opens = (name) => isAllThereIs && !/\.(json|jsonl|sh|xml)$/.test(name);
  const hasOpenFile = files.some(([name]) => opens(name));
  const row = "The whole of it is in the run's output.jsonl.";
  const findingsContent = () => [element("pre", "", findings), element("p", "source", row)];
  return [
    lastWords && failure(["The agent's last errors", "", ...lastWords], areNews, folder),
    element("p", "grading", verdict),
    counts.length && element("dl", "facts", counts.map(fact)),
    ...failed.map((each, n) => failure(each, n < OPEN_FAILURES, evidence)),
    unnamed && whereIs(`Left out here: ${plural(unnamed, "more failure")}. See`, evidence),
    (files.length || findings) && element("h3", "", "What the grader left"),
    ...files.map(([name, text]) => fileBox(name, text, evidence, opens(name))),
    findings && box("The grader's findings", "", isAllThereIs && !hasOpenFile, findingsContent),
    otherFiles && element("p", "source", `Left out here: ${otherFiles.join(", ")}.`),
    folder && (files.length || findings) && whereIs("All of its files are in", evidence),
  ];
}
