// The tabs Conversation and Miner.

const LONG = 1500; // characters from which a message starts folded

// Each block has lines of one kind. One of more than `longestBlock` lines starts folded.
function diff(blocks, longestBlock = Infinity) {
  const draw = ([kind, text]) => {
    const lines = text.split("\n");
    const spans = (some) => some.map((line) => element("span", kind, line));
    if (lines.length <= longestBlock) return spans(lines);
    const middle = lines.slice(4, -2);
    const more = element("button", "", `Show ${number(middle.length)} more lines`);
    more.onclick = () => more.replaceWith(...spans(middle));
    return [...spans(lines.slice(0, 4)), more, ...spans(lines.slice(-2))];
  };
  return element("pre", "diff", blocks.flatMap(draw));
}

function message({ role, text, size = text.length, reasoning, tools = [] }) {
  const content = () => [
    reasoning && element("p", "quiet", reasoning),
    text && element(role === "tool" ? "pre" : "p", "", text),
    ...tools.map(([, input]) => element("pre", "", input)),
  ];
  if (role === "assistant") {
    return box(role, tools.map(([name]) => name).join(", "), true, content, "assistant");
  }
  const open = role === "user" || (role !== "system" && text.length < LONG);
  return box(role === "tool" ? "tool result" : role, plural(size, "character"), open, content);
}

function usage(call) {
  if (call.prompt === null) return `no usage, status ${call.status ?? "none"}`;
  const input = `${number(call.prompt)} tokens in (${number(call.cached)} cached)`;
  return `${input}, ${number(call.output)} out`;
}

function callHeading(call) {
  const badge = (tone, text) => element("span", `badge ${tone}`, text);
  const tones = { changed: "scored", cached: "scored", failed: "worse", unmetered: "worse" };
  const tone = { ...tones, skipped: "inconclusive" }[call.miner];
  return element(
    "h3",
    "",
    `Call ${call.number}`,
    quiet(usage(call)),
    tone && badge(tone, `miner ${call.miner}`),
    call.byMiner && badge("inconclusive", "the proxy's own call"),
    call.prefixBreak && badge("inconclusive", "prefix break"),
  );
}

const callError = (call) => call.error && element("p", "notice worse", call.error);

function change({ index, role, part, kind, before, after, diff: blocks }, open) {
  const sizes = `${number(before)} \u2192 ${plural(after, "character")}`;
  const what = part ? `The field ${part}` : `Message ${index + 1} (${role})`;
  return box(`${what} ${kind}`, sizes, open, () => diff(blocks, 12));
}

function minerCall(call, changes, open) {
  const { newChanges, repeatedChanges } = call;
  const repeated = () => repeatedChanges.map((each) => change(changes[each], false));
  const nothingToShow = call.miner === "changed" && !newChanges.length && !repeatedChanges.length;
  const unseen = call.forwarded
    ? "Another field changed, or the same messages were reordered, repeated or left out."
    : "The same messages were reordered, repeated or left out.";
  return [
    callHeading(call),
    callError(call),
    ...newChanges.map((each) => change(changes[each], open)),
    repeatedChanges.length &&
      box(plural(repeatedChanges.length, "earlier change"), "made again", false, repeated),
    nothingToShow && element("p", "quiet", unseen),
  ];
}

function conversationTab({ calls, prompt }) {
  if (!calls.length) {
    const asked = prompt && message({ role: "user", text: prompt });
    return [asked, ...empty("No model call was recorded.")];
  }
  return calls.flatMap((call) => [callHeading(call), ...call.messages.map(message), callError(call)]);
}

function minerTab({ miner, calls, changes }) {
  if (!miner) return empty("This arm has no miner.");
  if (!calls.some((call) => call.miner)) {
    return empty("The proxy ran no miner here. An agent's own plugin shows in the conversation.");
  }
  const touched = calls.filter((call) => call.miner && call.miner !== "unchanged");
  if (!touched.length) return empty(`The miner left ${plural(calls.length, "call")} unchanged.`);
  return touched.flatMap((call, n) => minerCall(call, changes, n < 10));
}
