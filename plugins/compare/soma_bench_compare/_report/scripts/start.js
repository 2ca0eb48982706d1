// Shows what the address names, at the start and whenever it changes.

function whyNotHere({ task, arm, repetition }) {
  if (!TASKS.has(task)) return `This report has no task ${task}.`;
  if (!ARMS.has(arm)) return `This report has no arm ${arm}.`;
  return `This report has no repetition ${repetition} of ${task} in the arm ${arm}.`;
}

function showPlace() {
  const wanted = place();
  showFilter(wanted);
  const attempt = attemptsAt(wanted.task, wanted.arm).find((each) => isSameAttempt(each, wanted));
  $("not-here").hidden = Boolean(attempt) || !wanted.task;
  if (attempt) return openAttempt(attempt);
  closeAttempt();
  if (wanted.task) {
    $("not-here").textContent = whyNotHere(wanted);
    $("not-here").focus();
  }
}

function leaveAttempt() {
  remember(gridsPart(), { step: true });
  showPlace();
}

addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#task="]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const parts = Object.fromEntries(new URLSearchParams(link.hash.slice(1)));
  remember({ ...parts, ...gridsPart() }, { step: !isSameAttempt(parts, place()) });
  showPlace();
});
$("close").onclick = leaveAttempt;
dialog.onclick = (event) => {
  const isOnBackdrop = event.target === dialog;
  if (isOnBackdrop) leaveAttempt();
};
dialog.oncancel = (event) => {
  event.preventDefault();
  leaveAttempt();
};
addEventListener("popstate", showPlace);
showPlace();
