// The grid of tasks: its squares' links, and its filter.

for (const { attempts } of TASKS.values()) {
  for (const attempt of attempts) {
    attempt.mark.title = attempt.mark.ariaLabel = fullName(attempt);
    if (attempt.number !== null) attempt.mark.href = linkTo(attempt);
  }
}

function showFilter({ only = "", search = "" }) {
  $("search").value = search;
  $("only").value = only;
  const text = search.trim().toLowerCase();
  let count = 0;
  for (const { name, row } of TASKS.values()) {
    row.hidden = !name.toLowerCase().includes(text) || (only && !row.classList.contains(only));
    if (!row.hidden) count += 1;
  }
  $("no-match").hidden = count > 0;
}

// To the square that the reader came from, unless they have moved on to another task.
function returnToGrid(attempt) {
  const { row } = TASKS.get(attempt.task);
  if (row.contains(document.activeElement)) return;
  const target = row.hidden ? $("search") : attempt.mark;
  target.focus();
}

$("search").oninput = $("only").onchange = () => {
  remember({ only: $("only").value, search: $("search").value });
  showFilter(place());
};
