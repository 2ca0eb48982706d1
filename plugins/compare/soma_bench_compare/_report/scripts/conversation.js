// The tabs Conversation and Miner. A change is drawn by core's changes.js.

const LONG = 1500; // characters from which a message starts folded
const MOST_VERSIONS_OPEN = 3; // of one message; with more, only its first and last are open

// Links to a change or a call of this attempt, in one of its tabs.
function linksInto({ task, arm, repetition }, tab = "conversation") {
  return (target) => `#${address({ task, arm, repetition, tab, ...target })}`;
}

function plainMessage(message) {
  const { role, texts } = message;
  const size = message.size ?? texts.reduce((sum, [, text]) => sum + lengthOf(text), 0);
  const drawn = ([kind, text]) => {
    if (kind === "reasoning") return element("p", "quiet", text);
    return element(kind === "call" || role === "tool" ? "pre" : "p", "", legible(text));
  };
  const [title, content] = [capitalized(messageName(message)), () => texts.map(drawn)];
  if (role === "assistant") {
    const tools = texts.map(([, , tool]) => tool).filter(Boolean);
    return box(title, tools.join(", "), true, content, "assistant");
  }
  const open = role === "user" || (role !== "system" && size < LONG);
  return box(title, plural(size, "character"), open, content);
}

// The message as it was sent from each call on at which that changed.
function changedMessage(details, message, changes, link) {
  const version = (change, n) => {
    const open = changes.length <= MOST_VERSIONS_OPEN || n === 0 || n === changes.length - 1;
    return changeBox(details, change, { link, open, inPlace: true });
  };
  const aside = message.added ? "the miner's own" : "";
  const title = capitalized(messageName(message));
  const tone = message.role === "assistant" ? "assistant" : "";
  const node = box(title, aside, true, () => changes.map(version), tone);
  if (changes[0].source) node.firstChild.append(sourceOf(changes[0]));
  return node;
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
  const node = element(
    "h3",
    "",
    `Call ${call.number}`,
    quiet(usage(call)),
    call.control && badge("inconclusive", "a test without the miner's changes"),
    !call.control && tone && badge(tone, `miner ${call.miner}`),
    call.byMiner && badge("inconclusive", "the proxy's own call"),
  );
  node.dataset.call = call.number;
  return node;
}

const callError = (call) => call.error && element("p", "notice worse", call.error);

// An attempt's calls from the number `from` on, each with its new messages and their cuts in place.
// Every change has `data-change` with its id, and every heading `data-call`, for `reveal`.
function drawConversation(details, attempt, { from = 1, link = linksInto(attempt) } = {}) {
  const byMessage = Map.groupBy(details.changes, (change) => change.of);
  const message = (index) => {
    const [shown, changes] = [details.messages[index], byMessage.get(index)];
    return changes ? changedMessage(details, shown, changes, link) : plainMessage(shown);
  };
  const drawn = (call) => [
    callHeading(call),
    breakNotice(details, call, link),
    ...call.messages.map(message),
    callError(call),
  ];
  return details.calls
    .filter((call) => call.number >= from)
    .flatMap(drawn)
    .filter(Boolean);
}

// Once the panel has its content, goes to the change or the call that the address names.
function revealPlace() {
  const { change, call } = place();
  if (change === undefined && call === undefined) return;
  const wasOnTab = $("tabs").contains(document.activeElement);
  requestAnimationFrame(() => {
    const focused = document.activeElement;
    reveal($("panel"), { change, call });
    if (wasOnTab) focused.focus({ preventScroll: true });
  });
}

function conversationTab(details, attempt) {
  if (!details.calls.length) {
    const { prompt } = details;
    const asked = prompt && box("The task", "", true, () => element("p", "", prompt));
    return [asked, ...empty("No model call was recorded.")];
  }
  revealPlace();
  return [changesOverview(details, linksInto(attempt)), ...drawConversation(details, attempt)];
}

function minerTab(details, attempt) {
  const { miner, calls, changes } = details;
  if (!miner) return empty("This arm has no miner.");
  if (!calls.some((call) => call.miner)) {
    return empty("The proxy ran no miner here. An agent's own plugin shows in the conversation.");
  }
  const withChanges = new Set(changes.map((change) => change.call));
  const hasNews = (call) => call.break || withChanges.has(call.number);
  const touched = calls.filter((call) => hasNews(call) || (call.miner ?? "unchanged") !== "unchanged");
  if (!touched.length) return empty(`The miner left ${plural(calls.length, "call")} unchanged.`);
  const unseen = "No message reads differently. Only cache marks or other fields of the request changed.";
  const heading = (call) => {
    const isUnseen = call.miner === "changed" && call.standing === 0 && !hasNews(call);
    return [callHeading(call), callError(call), isUnseen && element("p", "quiet", unseen)];
  };
  revealPlace();
  const link = linksInto(attempt);
  const overview = changesOverview(details, linksInto(attempt, "miner"));
  return [overview, ...changesByCall(details, touched, { link, heading })];
}
