// Shows what the address names, at the start and whenever it changes.

function whyNotHere({ task, arm, repetition }) {
  if (!TASKS.has(task)) return `This report has no task "${task}".`;
  if (arm === undefined) return `This link names the task "${task}", but no arm.`;
  if (!ARMS.has(arm)) return `This report has no arm "${arm}".`;
  const planned = TASKS.get(task).attempts.find((each) => isSameAttempt(each, place()));
  const missing = `This report has no repetition ${repetition} of "${task}" in the arm "${arm}".`;
  return planned ? `${missing} ${planned.state.meaning}.` : missing;
}

function whatIsAmiss(wanted, hasFilter) {
  if (wanted.task !== undefined) return whyNotHere(wanted);
  if (!hasFilter) return `This report has no filter "${wanted.only}", so it shows all tasks.`;
  if (!/^#attempt-\d+$/.test(location.hash)) return "";
  return "This link is from an earlier report, and does not say which attempt it means.";
}

function showPlace() {
  const wanted = { repetition: "1", ...place() };
  const hasFilter = showFilter(wanted);
  const attempt = attemptsAt(wanted.task, wanted.arm).find((each) => isSameAttempt(each, wanted));
  const amiss = attempt ? "" : whatIsAmiss(wanted, hasFilter);
  $("not-here").textContent = amiss;
  $("not-here").hidden = !amiss;
  if (attempt) openAttempt(attempt);
  else closeAttempt();
  if (amiss) $("not-here").focus();
}

function leaveAttempt() {
  remember(gridsPart(), { step: true });
  showPlace();
}

addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#task="], a[href^="#only="]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const parts = Object.fromEntries(new URLSearchParams(link.hash.slice(1)));
  if ("only" in parts) {
    remember(parts, { step: true });
    showPlace();
    $("tasks").scrollIntoView();
    $("only").focus({ preventScroll: true });
  } else {
    remember({ ...parts, ...gridsPart() }, { step: !isSameAttempt(parts, place()) });
    showPlace();
  }
});
$("close").onclick = leaveAttempt;
dialog.onclick = (event) => {
  const isOnBackdrop = event.target === dialog;
  if (isOnBackdrop) leaveAttempt();
};
dialog.oncancel = leaveAttempt;
// A browser may close it with no `cancel`. The event comes late, when another may be open.
dialog.onclose = () => shown && !dialog.open && leaveAttempt();
addEventListener("popstate", showPlace);

showPlace();
// After Back or a reload, the browser knows better where the reader was.
const isNewVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
if (isNewVisit && address(gridsPart())) $("tasks").scrollIntoView();
