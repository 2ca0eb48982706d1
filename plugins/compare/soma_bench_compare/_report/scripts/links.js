// The address holds all that the reader has chosen, so links, Back and reload need nothing else:
// #task=…&arm=…&repetition=…&tab=… for the open attempt, and only=…&search=… for the grid.

const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// Parts that are empty are left out.
function address(parts) {
  const given = Object.entries(parts).filter(([, value]) => (value ?? "") !== "");
  return given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
}

// The `href` of a link to an attempt. A click on it keeps the grid's filter.
const linkTo = ({ task, arm, repetition }, tab) => `#${address({ task, arm, repetition, tab })}`;

// Notes a place without drawing it. Back returns from it only if it is a `step`.
function remember(parts, { step = false } = {}) {
  const hash = address(parts);
  if (hash === address(place())) return;
  const url = location.href.split("#")[0] + (hash && `#${hash}`);
  if (step) history.pushState(null, "", url);
  else history.replaceState(null, "", url);
}

function gridsPart() {
  const { only, search } = place();
  return { only, search };
}

const isSameAttempt = (one, other) =>
  one.task === other.task && one.arm === other.arm && `${one.repetition}` === `${other.repetition}`;
