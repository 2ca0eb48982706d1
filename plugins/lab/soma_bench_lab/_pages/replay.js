// Fills each conversation's box with core's changes.js, and follows links:
// #miner=…&conversation=…, then change=…, call=… or message=…

const conversationBoxes = [...document.querySelectorAll("details[data-view]")];
const PAGE_IS_FULL =
  "The page is full, so later changes are left out. Replay fewer miners or conversations to see them.";

function viewOf(node) {
  const { messages, miners } = JSON.parse($(`view-${node.dataset.view}`).textContent);
  return { messages, ...miners[node.dataset.position] };
}

function callHeading(call) {
  const heading = element("h3", "", `Call ${call.number}`);
  heading.dataset.call = call.number;
  return [heading, call.error && element("pre", "bad", call.error)];
}

function fill(node) {
  if (node.children.length > 1) return;
  const view = viewOf(node);
  const link = (target) => `#${new URLSearchParams({ ...placeOf(node), ...target })}`;
  const unseen = "No message reads differently. Only cache marks or other fields changed.";
  const content = [
    changesOverview(view, link),
    changesByCall(view, view.calls, { link, heading: callHeading }),
    view.isClipped && element("p", "notice", PAGE_IS_FULL),
    !view.isClipped && !view.calls.length && element("p", "quiet", unseen),
  ];
  node.append(element("div", "calls", ...content));
}

const placeOf = ({ dataset }) => ({ miner: dataset.miner, conversation: dataset.conversation });

// The change of that message which held at that call, if the link names both.
function changeAt(view, { message, call }) {
  const isIt = ({ of, call: from }) => {
    const { number, added } = view.messages[of];
    return !added && `${number}` === message && from <= Number(call);
  };
  return view.changes.findLast(isIt)?.id;
}

function showPlace() {
  const wanted = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  $("not-here").hidden = true;
  if (!wanted.miner) return;
  const node = conversationBoxes.find(
    ({ dataset }) => dataset.miner === wanted.miner && dataset.conversation === wanted.conversation,
  );
  if (node) {
    node.closest(".miner").open = true;
    unfold(node);
    const change = wanted.change ?? changeAt(viewOf(node), wanted);
    if (reveal(node, { change, call: wanted.call })) return;
    if (wanted.change === undefined) return node.firstElementChild.focus();
  }
  $("not-here").hidden = false;
  $("not-here").focus();
}

for (const node of conversationBoxes) {
  node.addEventListener("toggle", () => fill(node));
  if (node.open) fill(node);
}
addEventListener("hashchange", showPlace);
addEventListener("click", (event) => {
  // A link to the address that the page already has makes no event.
  if (event.target.closest("a")?.hash === location.hash) showPlace();
});
// The browser's own scroll position dates from when other boxes were open.
if (location.hash.startsWith("#miner=")) history.scrollRestoration = "manual";
showPlace();
