// The tab Tests.

function testsTab({ grading, findings, evidence }) {
  return [
    element("p", "", `Grading: ${grading}`),
    findings !== "{}" && file(["The grader's findings", findings]),
    ...evidence.map(file),
  ];
}
