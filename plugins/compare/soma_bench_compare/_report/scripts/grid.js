// The grid of tasks: its squares' links, and its filter.

for (const { attempts } of TASKS.values()) {
  for (const attempt of attempts) {
    attempt.mark.ariaLabel = fullName(attempt);
    if (attempt.number === null) attempt.mark.role = "img";
    else attempt.mark.href = linkTo(attempt);
  }
}

// A header sticks to the nearest box that scrolls. That is the window, unless the grid is too wide.
function fitFrame() {
  const frame = $("grid").parentElement;
  frame.classList.toggle("scrolls", $("grid").offsetWidth > frame.offsetWidth);
}

// One arm beside its baseline, or all arms.
const columnRule = document.head.appendChild(element("style"));
function showColumns(name) {
  let rule = "";
  if (name !== null) {
    const column = (arm) => ARMS.get(arm).number + 2;
    const [own, baselines] = [column(name), column(ARMS.get(name).baseline ?? name)];
    const others = `:not(:first-child, :nth-child(${own}), :nth-child(${baselines}))`;
    rule = `#grid { --arms: 2; } #grid tr > ${others} { display: none; }`;
  }
  if (columnRule.textContent !== rule) columnRule.textContent = rule;
  fitFrame();
}

// Returns whether this report has that filter.
function showFilter({ only = "", search = "" }) {
  const options = INDEX.filters.map((filter) => filter.name);
  $("only").selectedIndex = Math.max(options.indexOf(only), 0);
  $("search").value = search;
  const { rows, arm } = INDEX.filters[$("only").selectedIndex];
  const positions = rows && new Set(rows);
  const text = search.trim().toLowerCase();
  let count = 0;
  for (const [position, { name, row }] of [...TASKS.values()].entries()) {
    row.hidden = !name.toLowerCase().includes(text) || (positions && !positions.has(position));
    if (!row.hidden) count += 1;
  }
  $("no-match").hidden = count > 0;
  $("shown").textContent = count < TASKS.size ? `${count} of ${plural(TASKS.size, "task")}` : "";
  showColumns(arm);
  return options.includes(only);
}

// The arm's attempt at the previous (-1) or next (1) task that the filter shows, if there is one.
// It is one that came to the same, if it can be: whoever reads losses wants the next loss.
function neighbour({ task, arm, state }, direction) {
  const tasks = [...TASKS.values()];
  if (direction < 0) tasks.reverse();
  const further = tasks.slice(tasks.indexOf(TASKS.get(task)) + 1);
  const next = further.find(({ name, row }) => !row.hidden && attemptsAt(name, arm).length);
  const attempts = attemptsAt(next?.name, arm);
  return attempts.find((each) => each.state.outcome === state.outcome) ?? attempts[0];
}

// To the square that the reader came from, unless they have moved on to another task.
function returnToGrid(attempt) {
  const { row } = TASKS.get(attempt.task);
  if (row.contains(document.activeElement)) return;
  const target = attempt.mark.checkVisibility() ? attempt.mark : $("search");
  target.focus();
}

$("search").oninput = $("only").onchange = () => {
  remember({ only: INDEX.filters[$("only").selectedIndex].name, search: $("search").value });
  showPlace();
};

// Only now, since thousands of tooltips would slow the page's opening.
addEventListener("pointerover", ({ target }) => {
  if (target.matches(".mark[aria-label]")) target.title = target.ariaLabel;
});

addEventListener("resize", fitFrame);

// A phone draws no scroll bar, so nothing else would tell that a table has more columns.
const sideways = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    const frame = target.closest(".scroll, .frame");
    frame.closest(".card").classList.toggle("overflows", frame.scrollWidth > frame.clientWidth + 1);
  }
});
for (const each of document.querySelectorAll(".scroll, .frame, #grid")) sideways.observe(each);
