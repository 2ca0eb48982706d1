// What a miner did, as both the report and the replay page draw it.
//
// A `view` is { messages, changes, calls }: see _view.py. `link({ change })` and `link({ call })`
// give the address of that change or call on the page, which then shows it with `reveal`.

const MOST_OPEN = 30; // changes in one list; the rest start folded
const UNNUMBERED = { system: "the system prompt", tools: "the list of tools", assistant: "the reply" };
const TEXT_NAMES = { reasoning: "Reasoning", fields: "Its fields, as JSON" };

const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const anchor = (href, text) => Object.assign(element("a", "", text), { href });

function messageName({ number, role, added }) {
  const what = role === "tool" ? "tool result" : role;
  if (added) return `a message (${what}) ${number ? `after message ${number - 1}` : "at the start"}`;
  if (number === null) return UNNUMBERED[role] ?? `a message (${what})`;
  return `message ${number} (${what})`;
}

// Each of the change's texts as { name, text, edits }.
function textsOf(view, { kind, of, edits = [], more = [] }) {
  return [...view.messages[of].texts, ...more].map(([textKind, text, tool], n) => {
    const name = textKind === "call" ? `Call of ${tool ?? "a tool"}` : TEXT_NAMES[textKind];
    if (kind === "added") return { name, text: "", edits: [[0, 0, text]] };
    const isGone = kind === "removed" || kind === "withdrawn";
    return { name, text, edits: isGone ? [[0, lengthOf(text), ""]] : (edits[n] ?? []) };
  });
}

function amounts(texts) {
  let [cut, added] = [0, 0];
  for (const [start, end, text] of texts.flatMap((each) => each.edits)) {
    cut += end - start;
    added += lengthOf(text);
  }
  const whole = texts.reduce((sum, each) => sum + lengthOf(each.text), 0);
  const said = [cut && `${number(cut)} of ${plural(whole, "character")} cut`];
  if (added) said.push(`${cut ? number(added) : plural(added, "character")} put in`);
  return said.filter(Boolean).join(", ");
}

function whatHappened({ kind, beside }) {
  if (kind === "merged") return `merged into message ${beside}`;
  if (kind !== "moved") return kind;
  return beside === undefined ? "moved to the start" : `moved behind message ${beside}`;
}

const sourceOf = ({ source }) => source && element("code", "source", source);

// With `inPlace` it stands inside its message, which has the name and the command already.
function changeBox(view, change, { link, open = true, inPlace = false }) {
  const texts = textsOf(view, change);
  const name = inPlace ? "" : `${messageName(view.messages[change.of])} `;
  const title = capitalized(`${name}${whatHappened(change)} from call ${change.call} on`);
  const content = () => [
    change.kind === "restored" && element("p", "quiet", "It is sent as the agent wrote it again."),
    !texts.length && element("p", "quiet", "It has no text."),
    ...texts.flatMap(({ name, text, edits }) => [
      name && element("p", "quiet", name),
      markedText(text, edits),
    ]),
    element("p", "", anchor(link({ change: change.id }), "Link to this change")),
  ];
  const node = box(title, ` ${amounts(texts)}`, open, content, `change ${change.kind}`);
  if (!inPlace && change.source) node.firstChild.append(sourceOf(change));
  node.dataset.change = change.id;
  return node;
}

// A call's `break` names a message and a cause. It has neither if the page cannot tell them.
function breakNotice(view, call, link) {
  const found = call.break;
  if (!found) return null;
  let place = "at a place that the recorded messages do not show";
  if (found.cause) place = `at ${messageName(found)}, which ${found.cause}`;
  else if ("number" in found) place = `at message ${found.number}`;
  const lost = "tokens" in found ? `${number(found.tokens)} cached tokens` : "The cache is";
  const blamed = view.changes.findLast((change) => {
    const { number, role, added } = view.messages[change.of];
    const isThere = number === found.number && role === found.role && added === found.added;
    return isThere && change.call <= call.number;
  });
  return element(
    "p",
    "notice cache-break",
    `Call ${call.number} has a prefix break ${place}. ${lost} lost from there. `,
    blamed && anchor(link({ change: blamed.id }), "Show the change"),
  );
}

// What there is to find further down. Null if there is nothing.
function changesOverview(view, link) {
  const broken = view.calls.filter((call) => call.break);
  if (!view.changes.length && !broken.length) return null;
  const links = broken.map(({ number }) => anchor(link({ call: number }), `${number}`));
  const calls = links.flatMap((each) => [", ", each]).slice(1);
  const legend = [element("span", "cut-sample", "struck out"), " was cut, and "];
  legend.push(element("span", "added-sample", "underlined"), " was put in. Messages count from 0.");
  return element(
    "p",
    "overview",
    `The miner made ${plural(view.changes.length, "change")}`,
    broken.length && [` and broke the cache at ${broken.length > 1 ? "calls" : "call"} `, ...calls],
    ". What is ",
    legend,
  );
}

// Each call with the changes that begin there. `heading(call)` gives the nodes that open a call.
function changesByCall(view, calls, { link, heading }) {
  const begun = Map.groupBy(view.changes, (change) => change.call);
  const drawn = (change) => changeBox(view, change, { link, open: change.id < MOST_OPEN });
  const standing = (count) => `${plural(count, "earlier change")} made again.`;
  return calls.flatMap((call) => [
    ...heading(call),
    breakNotice(view, call, link),
    ...(begun.get(call.number) ?? []).map(drawn),
    call.standing && element("p", "quiet", standing(call.standing)),
  ]);
}

// Opens a box at once. Its own event, which fills it, would come later.
function unfold(node) {
  node.open = true;
  node.dispatchEvent(new Event("toggle"));
}

// Scrolls to the change or the call inside `within`, and gives it the keyboard. False if it is not there.
function reveal(within, { change, call }) {
  const [name, value] = change === undefined ? ["call", call] : ["change", change];
  const node = within.querySelector(`[data-${name}="${CSS.escape(value)}"]`);
  if (!node) return false;
  for (let each = node.closest("details"); each; each = each.parentElement.closest("details")) {
    unfold(each);
  }
  document.querySelector(".pointed-at")?.classList.remove("pointed-at");
  node.classList.add("pointed-at");
  const focused = node.querySelector("summary") ?? Object.assign(node, { tabIndex: -1 });
  focused.focus({ preventScroll: true });
  node.scrollIntoView({ block: "start" });
  return true;
}
