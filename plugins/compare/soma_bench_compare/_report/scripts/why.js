// The tab "Why lost?": an arm's attempt and one of its baseline's, and the cuts that are suspect.
// Its address adds `with`, the baseline's repetition, to that of the arm's attempt.

// By task and arm: { isLost, repetitions, number }, as why.py has it.
const WHYS = new Map(INDEX.whys.map((why) => [JSON.stringify([why.task, why.arm]), why]));
const whyAt = ({ task, arm }) => WHYS.get(JSON.stringify([task, arm]));
const whyName = (attempt) => (whyAt(attempt).isLost ? "Why lost?" : "Why gained?");
const hasWhy = (attempt) => Boolean(whyAt(attempt)?.repetitions.includes(attempt.repetition));
const MOST_SUSPECTS_OPEN = 3;

for (const why of WHYS.values()) {
  const link = anchor(linkTo({ ...why, repetition: why.repetitions[0] }, "why"), whyName(why));
  link.className = "why";
  link.ariaLabel = `${whyName(why)} ${why.task}, ${why.arm}`;
  TASKS.get(why.task).row.cells[ARMS.get(why.arm).number + 1].append(link);
}

// Each of a pair is a side: { key, tone, attempt, details, link } and what why.py says of its steps.
async function sidesOf(data, pair, attempt, details) {
  const { task, arm, repetition } = attempt;
  const baselines = attemptsAt(task, ARMS.get(arm).baseline);
  const other = baselines.find((each) => each.repetition === pair.theirs);
  const here = { task, arm, repetition, tab: "why", with: pair.theirs };
  const link = (target) => `#${address({ ...here, ...target })}`;
  const [ourTone, theirTone] = whyAt(attempt).isLost ? ["worse", "better"] : ["better", "worse"];
  const ours = { ...data.ours[repetition], key: "ours", tone: ourTone, attempt, details, link };
  const theirs = {
    ...data.theirs[pair.theirs],
    key: "theirs",
    tone: theirTone,
    attempt: other,
    details: await loadDetails(other),
    link: ({ change, call }) => link({ theirChange: change, theirCall: call }),
  };
  return [theirs, ours];
}

function chooser(side, data, pair) {
  const select = element("select");
  const repetitions = Object.keys(data[side.key]);
  select.append(...repetitions.map((each) => new Option(`repetition ${each}`, each)));
  select.value = side.attempt.repetition;
  select.ariaLabel = `The attempt of ${side.attempt.arm}`;
  select.id = `choose-${side.key}`;
  select.onchange = async () => {
    const { task, arm } = shown;
    const chosen = { ...pair, [side.key]: select.value };
    const parts = { task, arm, repetition: chosen.ours, tab: "why", with: chosen.theirs };
    remember({ ...parts, ...gridsPart() }, { step: true });
    await openAttempt(attemptsAt(task, arm).find((each) => isSameAttempt(each, parts)));
    $(select.id).focus();
  };
  return repetitions.length > 1 ? select : quiet(`repetition ${select.value}`);
}

function sideCard(side, data, pair) {
  const { arm, state } = side.attempt;
  const outcome = element("span", `badge ${state.name}`, state.outcome);
  const name = element("div", "bar", element("strong", "", arm), outcome);
  const counts = element("dl", "facts", side.facts.map(fact));
  return element("div", `side-card ${side.tone}`, name, chooser(side, data, pair), counts);
}

function evidenceItem({ words, action, call, quotes }, side) {
  return element(
    "li",
    "",
    `${words} `,
    anchor(side.link({ call }), `Go to call ${call}`),
    action && element("code", "source", action),
    element("pre", "quotes", quotes.join("\n")),
  );
}

function leadBox({ change: id, evidence }, side, title, open) {
  const change = side.details.changes[id];
  const content = () => [
    element("ul", "", evidence.map((each) => evidenceItem(each, side))),
    element("p", "", anchor(side.link({ change: id }), "Show the cut")),
  ];
  const node = box(title, cutName(side.details, change), open, content, "lead");
  if (change.source) node.firstChild.append(sourceOf(change));
  return node;
}

function suspectsPart(pair, sides) {
  const unsolved = sides.find((side) => side.tone === "worse");
  const suspect = (lead, n) => leadBox(lead, unsolved, `Suspect ${n + 1}`, n < MOST_SUSPECTS_OPEN);
  const harmless = sides.flatMap((side) => pair.harmless[side.key].map((lead) => [lead, side]));
  const others = () => harmless.map(([lead, side]) => leadBox(lead, side, side.attempt.arm, true));
  const caution = "Best first. These are leads, not proof: a model may fail with no cut to blame.";
  const aside = "but no suspect, since the solved attempt did the same or the cause lies elsewhere";
  const node = element(
    "section",
    "suspects",
    element("h3", "", "Suspect cuts"),
    pair.notes.map((text) => element("p", "notice", text)),
    pair.suspects.length > 0 && element("p", "quiet", caution),
    pair.suspects.map(suspect),
    harmless.length > 0 && box(`${plural(harmless.length, "cut")} asked for again`, aside, false, others),
  );
  return node;
}

async function whyTab(details, attempt) {
  const missing = empty(`Keep the folder ${root.dataset.beside} beside this page.`);
  const data = await loadDetails(whyAt(attempt));
  if (!data) return missing;
  const pairs = data.pairs.filter((each) => each.ours === attempt.repetition);
  const wanted = place().with;
  const pair = pairs.find((each) => `${each.theirs}` === wanted) ?? pairs[0];
  const sides = await sidesOf(data, pair, attempt, details);
  if (!sides[0].details) return missing;
  const isAnother = wanted !== undefined && wanted !== `${pair.theirs}`;
  const other = `The baseline has no repetition ${wanted} with the other outcome, so this is another.`;
  return [
    isAnother && element("p", "notice", other),
    element("div", "side-cards", sides.map((side) => sideCard(side, data, pair))),
    suspectsPart(pair, sides),
    ...sideBySide(pair, sides),
    element("p", "quiet", data.meanings),
  ];
}
