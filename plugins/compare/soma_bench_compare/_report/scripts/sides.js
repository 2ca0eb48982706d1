// Two conversations step by step, side by side, with their shared beginning folded.

const MOST_EARLIER_CUTS_OPEN = 8;

const cutName = (details, change) =>
  `${messageName(details.messages[change.of])}, ${whatHappened(change)} from call ${change.call}`;

const suspectsOf = (side, pair) => (side.tone === "worse" ? pair.suspects : []);

// A step's calls: its own, and the retries and other calls before it. The last has all the rest.
function callsOfStep({ steps, details }, step) {
  if (step >= Math.max(steps.length, 1)) return [];
  const after = steps[step - 1] ?? 0;
  const last = step >= steps.length - 1 ? Infinity : steps[step];
  return details.calls.filter((call) => call.number > after && call.number <= last);
}

function markFindings(cell, side, pair) {
  const mark = (selector, tone, text) =>
    cell.querySelector(selector)?.append(element("span", `badge ${tone}`, text));
  for (const call of new Set(side.reReads)) mark(`[data-call="${call}"]`, "inconclusive", "re-read");
  for (const call of side.loops) mark(`[data-call="${call}"]`, "inconclusive", "a loop begins");
  for (const [n, { change }] of suspectsOf(side, pair).entries()) {
    mark(`[data-change="${change}"] > summary`, "worse", `suspect ${n + 1}`);
  }
}

function stepCell(side, pair, step) {
  const { attempt, details, link } = side;
  const calls = callsOfStep(side, step);
  const nodes = drawConversation({ ...details, calls }, attempt, { link });
  const isFirstWithout = !calls.length && (step === 0 || callsOfStep(side, step - 1).length > 0);
  if (isFirstWithout) nodes.push(element("p", "quiet", step ? "It has ended." : "No call is recorded."));
  const label = nodes.length > 0 && element("p", "side-name", attempt.arm);
  const cell = element("div", `side ${side.key} ${side.tone}`, label, nodes);
  markFindings(cell, side, pair);
  return cell;
}

function stepRows(pair, sides, from, to) {
  const rows = [];
  for (let step = from; step < to; step += 1) {
    if (step === pair.actionsAt) rows.push(element("p", "parting", "Their actions first differ in this step."));
    rows.push(element("div", "step", sides.map((side) => stepCell(side, pair, step))));
  }
  return rows;
}

// Links to the cuts that lie in messages of the first steps, whenever they took effect.
function earlierCuts(sides, steps) {
  const items = sides.flatMap((side) => {
    const last = side.steps[steps - 1] ?? 0;
    const calls = side.details.calls.filter((call) => call.number <= last);
    const messages = new Set(calls.flatMap((call) => call.messages));
    const item = (change) => {
      const name = `${side.attempt.arm}: ${cutName(side.details, change)}`;
      return element("li", "", anchor(side.link({ change: change.id }), name), sourceOf(change));
    };
    return side.details.changes.filter((change) => messages.has(change.of)).map(item);
  });
  if (!items.length) return null;
  const title = `${plural(items.length, "change")} to messages of the shared beginning`;
  return box(title, "", items.length <= MOST_EARLIER_CUTS_OPEN, () => element("ul", "", items), "earlier-cuts");
}

// A cut may be hundreds of lines long, so the first line that its evidence quotes is pointed out.
function pointAtQuote({ evidence }) {
  const words = evidence[0].quotes[0].replace(/^…|…$/g, "").trim().split(/\s+/);
  const quote = new RegExp(words.map((word) => word.replace(/\W/g, "\\$&")).join("\\s+"));
  const cuts = [...$("panel").querySelectorAll(".side.worse .pointed-at del")];
  const range = cuts.map((cut) => rangeOf(quote, cut)).find(Boolean);
  if (!range) return;
  CSS.highlights.set("quoted", new Highlight(range));
  const text = range.startContainer.parentElement.closest(".marked");
  const below = range.getBoundingClientRect().top - text.getBoundingClientRect().top;
  text.scrollTop += below - text.clientHeight / 3;
}

// Where a mark has this pattern, if anywhere. Colour codes are elements in it, and are left out.
function rangeOf(pattern, mark) {
  const texts = [...mark.childNodes].filter((node) => node instanceof Text);
  const found = pattern.exec(texts.map((node) => node.data).join(""));
  if (!found) return null;
  const placeOf = (offset) => {
    for (const node of texts) {
      if (offset <= node.length) return [node, offset];
      offset -= node.length;
    }
  };
  const range = new Range();
  range.setStart(...placeOf(found.index));
  range.setEnd(...placeOf(found.index + found[0].length));
  return range;
}

// Once the panel has its content, goes to the change or the call of either side that the address names.
function revealInSides(beginning, suspects) {
  const { change, call, theirChange, theirCall } = place();
  const isTheirs = (theirChange ?? theirCall) !== undefined;
  const target = isTheirs ? { change: theirChange, call: theirCall } : { change, call };
  if ((target.change ?? target.call) === undefined || $("tabs").contains(document.activeElement)) return;
  const show = () => {
    const cells = $("panel").querySelectorAll(isTheirs ? ".side.theirs" : ".side.ours");
    return [...cells].some((cell) => reveal(cell, target));
  };
  requestAnimationFrame(() => {
    if (!show() && beginning) {
      unfold(beginning);
      show();
    }
    const lead = suspects.find((each) => `${each.change}` === target.change);
    if (lead) pointAtQuote(lead);
  });
}

function sideBySide(pair, sides) {
  const steps = Math.max(1, ...sides.map((side) => side.steps.length));
  const shared = pair.partsAt ?? 0;
  const rowsBefore = () => stepRows(pair, sides, 0, shared);
  const beginning = shared > 0 && box("The shared beginning", plural(shared, "step"), false, rowsBefore, "beginning");
  const acting = sides.findLast((side) => side.steps[pair.actionsAt] !== undefined);
  const toActions = acting && anchor(acting.link({ call: acting.steps[pair.actionsAt] }), "Go to the first differing action");
  const names = sides.map(({ attempt, tone }) => element("span", `side-name ${tone}`, attempt.arm));
  revealInSides(beginning, pair.suspects);
  return [
    element("h3", "", "Where they part"),
    element("p", "on-parting", `${pair.onParting} `, toActions),
    element(
      "section",
      "sides",
      element("div", "side-names", names, anchor(sides[1].link({}), "Back to the suspects")),
      beginning,
      earlierCuts(sides, shared),
      stepRows(pair, sides, shared, steps),
    ),
  ];
}
