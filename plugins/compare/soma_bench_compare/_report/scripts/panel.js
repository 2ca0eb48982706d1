// The panel that shows one attempt.

const FIGURES_ONLY = "figuresOnly" in root.dataset;
const dialog = $("attempt");
let shown = null; // the open attempt
let drawings = 0; // tells a drawing that had to wait whether another has begun since

function siblingMark(attempt, tab) {
  const mark = attempt.mark.cloneNode();
  if (attempt.number !== null) mark.href = linkTo(attempt, tab);
  if (attempt === shown) mark.ariaCurrent = "true";
  return mark;
}

function showHeading(attempt) {
  const { task, arm, repetition, state } = attempt;
  $("attempt-title").replaceChildren(
    element("span", `badge ${state.name}`, state.outcome),
    element("span", "task", task),
    quiet(` ${arm}, repetition ${repetition}${root.dataset.label}`),
  );
  $("attempt-title").title = task;
  const siblings = [...ARMS.values()].map(({ name, number }) => {
    const label = [...$("grid").tHead.rows[0].cells[number + 1].cloneNode(true).childNodes];
    const attempts = TASKS.get(task).attempts.filter((each) => each.arm === name);
    const marks = attempts.map((each) => siblingMark(each, place().tab));
    return element("div", "", label, element("span", "marks", marks));
  });
  $("siblings").replaceChildren(...siblings);
}

function showSteps(attempt) {
  for (const [id, direction] of [["previous", -1], ["next", 1]]) {
    const other = neighbour(attempt, direction);
    if (other) $(id).href = linkTo(other, place().tab);
    else $(id).removeAttribute("href");
    $(id).ariaDisabled = !other;
  }
}

function showTabs(tabs, current) {
  const button = (tab) => {
    const node = element("button", "", tab.name instanceof Function ? tab.name(shown) : tab.name);
    node.id = `tab-${tab.id}`;
    node.role = "tab";
    node.ariaSelected = tab === current;
    node.tabIndex = tab === current ? 0 : -1;
    node.setAttribute("aria-controls", "panel");
    node.onclick = () => {
      remember({ ...place(), tab: tab.id });
      openAttempt(shown);
    };
    return node;
  };
  $("tabs").replaceChildren(...tabs.map(button));
  $("panel").setAttribute("aria-labelledby", `tab-${current.id}`);
  $("panel").classList.toggle("wide", Boolean(current.wide));
}

// A failure may hold a whole traceback, which only the tab Tests has room for.
function notices({ failure, warnings = [] }, tab) {
  const message = tab?.id === "tests" ? failure : failure?.split("\n")[0];
  const failed = message && element("p", "notice worse", message);
  return [failed, ...warnings.map((text) => element("p", "notice", text))];
}

function whyNoTabs(details) {
  if (details) return "This page has figures only. The full report shows what happened.";
  return `Keep the folder ${root.dataset.beside} beside this page.`;
}

async function openAttempt(attempt) {
  const drawing = ++drawings;
  const details = await loadDetails(attempt);
  const hasTabs = details && !FIGURES_ONLY;
  const tabs = TABS.filter((tab) => hasTabs && (tab.when?.(attempt, details) ?? true));
  const withId = (id) => tabs.find((tab) => tab.id === id);
  const tab = withId(place().tab?.toLowerCase()) ?? withId(firstTab(attempt));
  const body = tab ? await tab.draw(details, attempt) : empty(whyNoTabs(details));
  const content = [...notices(details ?? {}, tab), ...body];
  if (drawing !== drawings) return;

  const focused = document.activeElement;
  const [wasOnTab, wasOnSibling] = [$("tabs").contains(focused), $("siblings").contains(focused)];
  shown = attempt;
  showHeading(attempt);
  showSteps(attempt);
  $("facts").replaceChildren(...(details?.facts ?? []).map(fact));
  if (tab) showTabs(tabs, tab);
  else $("tabs").replaceChildren();
  $("panel").replaceChildren(...content.filter(Boolean));
  if (!dialog.open) dialog.showModal();
  $("panel").scrollTop = 0;
  $(`tab-${tab?.id}`)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (wasOnTab) $(`tab-${tab?.id}`)?.focus();
  else if (wasOnSibling) $("siblings").querySelector("[aria-current]").focus();
  else if (!focused.isConnected || focused.ariaDisabled === "true") $("panel").focus();
}

function closeAttempt() {
  drawings += 1;
  if (!shown) return;
  dialog.close();
  returnToGrid(shown);
  shown = null;
}

const smallScreen = matchMedia("(max-width: 720px), (max-height: 600px)");
smallScreen.onchange = () => ($("about").open = FIGURES_ONLY || !smallScreen.matches);
smallScreen.onchange();

$("tabs").onkeydown = (event) => {
  const tabs = [...$("tabs").children];
  const now = tabs.indexOf(event.target);
  const next = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: -1 }[event.key];
  if (next === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  const tab = tabs.at(next % tabs.length);
  tab.focus();
  tab.click();
};
