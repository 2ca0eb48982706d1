// Everything that an agent, a miner or a task wrote reaches the page as a text node.
"use strict";

const $ = (id) => document.getElementById(id);
const root = document.documentElement;
const dialog = $("attempt");
const LONG = 1500; // characters from which a message starts folded
const waiting = new Map(); // by attempt, what to call when its file has loaded
let tab = "Conversation";

// Children that are false, null or empty are left out, so `condition && child` may be passed.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const number = (value) => (value === null ? "unknown" : value.toLocaleString("en-US"));
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const quiet = (text) => element("span", "quiet", text);
const empty = (text) => [element("p", "empty", text)];

// The content is built on first opening, which keeps long attempts quick.
function box(title, aside, open, content, className = "") {
  const node = element("details", `box ${className}`, element("summary", "", title, quiet(aside)));
  const fill = () => {
    const isFilled = node.children.length > 1;
    if (!isFilled) node.append(...[content()].flat().filter(Boolean));
  };
  node.addEventListener("toggle", fill);
  if (open) fill();
  node.open = open;
  return node;
}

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
const file = ([name, text]) => box(name, "", true, () => element("pre", "", text));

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

const PANELS = {
  Conversation: ({ calls, prompt }) => {
    if (!calls.length) {
      const asked = prompt && message({ role: "user", text: prompt });
      return [asked, ...empty("No model call was recorded.")];
    }
    return calls.flatMap((call) => [callHeading(call), ...call.messages.map(message), callError(call)]);
  },
  Miner: ({ miner, calls, changes }) => {
    if (!miner) return empty("This arm has no miner.");
    if (!calls.some((call) => call.miner)) {
      return empty("The proxy ran no miner here. An agent's own plugin shows in the conversation.");
    }
    const touched = calls.filter((call) => call.miner && call.miner !== "unchanged");
    if (!touched.length) return empty(`The miner left ${plural(calls.length, "call")} unchanged.`);
    return touched.flatMap((call, n) => minerCall(call, changes, n < 10));
  },
  Patch: ({ patch }) => {
    if (!patch) return empty("No patch was captured.");
    const [name, blocks] = patch;
    if (!blocks.length) return empty("The agent changed nothing.");
    return [box(name, "", true, () => diff(blocks))];
  },
  Tests: ({ grading, findings, evidence }) => [
    element("p", "", `Grading: ${grading}`),
    findings !== "{}" && file(["The grader's findings", findings]),
    ...evidence.map(file),
  ],
  Logs: ({ logs, folder }) => [
    folder && element("p", "quiet", "Everything is in ", element("code", "", folder)),
    ...(logs.length ? logs.map(file) : empty("The agent printed nothing.")),
  ],
};

function showTab(data) {
  const button = (name) => {
    const node = element("button", "", name);
    node.role = "tab";
    node.ariaSelected = name === tab;
    node.onclick = () => {
      tab = name;
      showTab(data);
      $("tabs").querySelector('[aria-selected="true"]').focus();
    };
    return node;
  };
  const notices = [
    data.failure && element("p", "notice worse", data.failure),
    ...data.warnings.map((text) => element("p", "notice", text)),
  ];
  $("tabs").replaceChildren(...Object.keys(PANELS).map(button));
  $("panel").replaceChildren(...[...notices, ...PANELS[tab](data)].filter(Boolean));
  $("panel").scrollTop = 0;
}

// Details that do not fit in the page are scripts beside it, each of which calls this.
window.somaAttempt = (id, data) => waiting.get(String(id))?.(data);

function load(id) {
  if ($(`data-${id}`)) return Promise.resolve(JSON.parse($(`data-${id}`).textContent));
  return new Promise((resolve) => {
    const script = element("script");
    waiting.set(id, resolve);
    script.src = `${root.dataset.beside}/attempt-${id}.js`;
    script.onerror = () => resolve(null);
    script.onload = () => script.remove();
    document.head.append(script);
  });
}

function showHeading(mark) {
  const row = mark.closest("tr");
  const arms = $("grid").tHead.rows[0].cells;
  const arm = arms[mark.closest("td").cellIndex].textContent;
  $("attempt-title").replaceChildren(
    element("span", `badge ${mark.dataset.state}`, mark.dataset.outcome),
    row.cells[0].textContent,
    quiet(` ${arm}, repetition ${mark.dataset.repetition}${root.dataset.label}`),
  );
  const siblings = [...row.cells].slice(1).map((cell) => {
    const label = [...arms[cell.cellIndex].cloneNode(true).childNodes];
    return element("div", "", label, cell.querySelector(".marks").cloneNode(true));
  });
  $("siblings").replaceChildren(...siblings);
  $("siblings").querySelector(`[href="${mark.hash}"]`).ariaCurrent = "true";
}

async function route() {
  const id = /^#attempt-(\d+)$/.exec(location.hash)?.[1];
  const mark = id && $("grid").querySelector(`[href="#attempt-${id}"]`);
  if (!mark) return dialog.close();
  const data = await load(id);
  if (location.hash !== mark.hash) return; // the reader has moved on while it loaded
  showHeading(mark);
  const fact = ([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value));
  $("facts").replaceChildren(...(data?.facts ?? []).map(fact));
  if (data) {
    showTab(data);
  } else {
    $("tabs").replaceChildren();
    $("panel").replaceChildren(...empty(`Keep the folder ${root.dataset.beside} beside this page.`));
  }
  if (!dialog.open) dialog.showModal();
}

function filter() {
  const text = $("search").value.trim().toLowerCase();
  const only = $("only").value;
  const rows = [...$("grid").tBodies[0].rows];
  for (const row of rows) {
    const named = row.cells[0].textContent.toLowerCase().includes(text);
    row.hidden = !named || (only !== "" && !row.classList.contains(only));
  }
  $("no-match").hidden = rows.some((row) => !row.hidden);
}

$("search").oninput = $("only").onchange = filter;
$("close").onclick = () => dialog.close();
dialog.addEventListener("click", (event) => {
  const isOnBackdrop = event.target === dialog;
  if (isOnBackdrop) dialog.close();
});
dialog.onclose = () => {
  // The event comes late, and another attempt may have been opened since.
  if (!dialog.open) history.replaceState(null, "", location.href.split("#")[0]);
};
$("theme").onclick = () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.style.colorScheme = (root.style.colorScheme || preferred) === "dark" ? "light" : "dark";
};
addEventListener("hashchange", route);
route();
