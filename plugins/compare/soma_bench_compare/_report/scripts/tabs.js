// The tabs of an attempt's panel, in order.
//
// `id` stands in links. `draw(details, attempt)` gives a list of nodes, or a promise of one.
// A tab with `when(attempt, details)` is there only if that holds. A `wide` one widens the panel.
// A `name` may be a function of the attempt.
const TABS = [
  { id: "tests", name: "Tests", draw: testsTab },
  { id: "why", name: whyName, draw: whyTab, when: hasWhy, wide: true },
  { id: "conversation", name: "Conversation", draw: conversationTab },
  { id: "miner", name: "Miner", draw: minerTab },
  { id: "patch", name: "Patch", draw: patchTab },
  { id: "logs", name: "Logs", draw: logsTab },
];

// Where an attempt opens if its link names no tab.
const firstTab = (attempt) => (attempt.state.name === "solved" ? "conversation" : "tests");
