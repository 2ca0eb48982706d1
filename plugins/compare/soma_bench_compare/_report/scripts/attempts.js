// The report's attempts, and loading what it knows of each.

// No link can hold half a surrogate pair. The page's own text has "?" for one too.
const linkable = (_, value) => (typeof value === "string" ? value.replace(/\p{Cs}/gu, "?") : value);
const INDEX = JSON.parse($("index").textContent, linkable);

// By name: { name, number, baseline }. `baseline` names the arm that it is compared with, or is null.
const ARMS = new Map(INDEX.arms.map((arm, number) => [arm.name, { ...arm, number }]));

// By name: { name, row, attempts }. An attempt is { task, arm, repetition, state, number, mark }:
// `state` is a `State` of grid.py, `mark` its square, and `number` is null if it has not run.
const TASKS = new Map();
for (const [position, row] of [...$("grid").tBodies[0].rows].entries()) {
  const { name, squares } = INDEX.tasks[position];
  const marks = row.querySelectorAll(".mark");
  const attempts = squares.map(([arm, repetition, state, number], n) => ({
    task: name,
    arm: INDEX.arms[arm].name,
    repetition,
    state: INDEX.states[state],
    number,
    mark: marks[n],
  }));
  TASKS.set(name, { name, row, attempts });
}

// Those that have run, by repetition.
function attemptsAt(task, arm) {
  const all = TASKS.get(task)?.attempts ?? [];
  return all.filter((each) => each.arm === arm && each.number !== null);
}

const fullName = ({ task, arm, repetition, state }) =>
  `${task}, ${arm}, repetition ${repetition}: ${state.meaning}`;

// Details that do not fit in the page are scripts beside it, each of which calls `somaAttempt`.
const arrived = new Map();
window.somaAttempt = (name, packed) => arrived.set(name, packed);

// From base64 of deflated JSON.
function unpacked(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

// A promise of what attempt.py wrote about an attempt, or of null if its file is missing.
function loadDetails({ number }) {
  const inline = $(`data-${number}`);
  if (inline) return Promise.resolve(JSON.parse(inline.textContent));
  const name = INDEX.details[number];
  return new Promise((resolve) => {
    const script = element("script");
    script.src = `${root.dataset.beside}/attempt-${name}.js`;
    script.onload = script.onerror = () => {
      resolve(arrived.has(name) ? unpacked(arrived.get(name)) : null);
      arrived.delete(name);
      script.remove();
    };
    document.head.append(script);
  });
}
