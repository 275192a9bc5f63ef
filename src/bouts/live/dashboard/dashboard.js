// Names and messages are inserted only as text nodes, so they cannot inject markup.
const PALETTE = ["#2563a8", "#f08c1e", "#2e9a62", "#8e5bb5", "#d9486e", "#2fb3c4", "#8c5a3c", "#b8b421",
  "#8fb8ea", "#f7c58b", "#97d6ae", "#cdb2e6", "#f2a7bb", "#14555c", "#c9a68f", "#5c5a10"];
// These labels are no behaviours, and have the greys of the reports.
const RESERVED_LABELS = new Map([
  ["unknown", { color: "#6f7885", text: "unknown behaviour" }],
  ["not_worn", { color: "#c9ced6", text: "not worn" }],
]);
const REFRESH_INTERVAL_MS = 2000, MAX_SUBJECTS = 50, MAX_OPEN_ALERTS = 30, MAX_CLOSED_ALERTS = 12;
const getElement = (id) => document.getElementById(id);
const SERVICE_KINDS = ["pattern", "unassessed", "silent", "test"];  // any other kind of alert is a detection
const isDetection = (alert) => !SERVICE_KINDS.includes(alert.kind);
const signals = new Map();
let model;

const urlToken = new URLSearchParams(location.hash.slice(1) || location.search).get("token");
if (urlToken) {
  localStorage.token = urlToken;
  history.replaceState(null, "", location.pathname);
}

async function callApi(path, method = "GET", query = {}) {
  const response = await fetch(`v1/${path}?${new URLSearchParams(query)}`, {
    method, headers: { Authorization: `Bearer ${localStorage.token}` }, signal: AbortSignal.timeout(10000),
  });
  if (!response.ok) throw Object.assign(new Error((await response.json()).detail), { status: response.status });
  return path.endsWith(".csv") ? response.blob() : response.status === 204 ? null : response.json();
}

function createElement(tag, attributes, ...children) {
  const isSvg = ["svg", "path", "rect"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

function bindAction(node, action) {
  node.onclick = async () => {
    try {
      getElement("notice").textContent = "";
      await action();
    } catch (error) {
      getElement("notice").textContent = `That failed: ${error.message}`;
    }
    await refresh();
  };
  return node;
}

const createButton = (text, action, isPressed = false) => bindAction(createElement("button", { "aria-pressed": isPressed }, text), action);
const listBehaviours = () => model.labels.filter((label) => !RESERVED_LABELS.has(label));
const getLabelColor = (label) => RESERVED_LABELS.get(label)?.color ?? PALETTE[listBehaviours().indexOf(label) % PALETTE.length] ?? "#1c2430";
const formatLabel = (label) => RESERVED_LABELS.get(label)?.text ?? label;
const rankSubject = ({ is_silent, label }) => is_silent ? 2 : Number(RESERVED_LABELS.has(label));
const createScale = (...labels) => createElement("p", { class: "scale" }, ...labels.map((label) => createElement("span", {}, label)));

function formatTime(seconds) {
  const date = new Date(1000 * seconds), isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { timeStyle: "short", dateStyle: isToday ? undefined : "medium" });
}

function formatAge(seconds) {
  const elapsedS = Date.now() / 1000 - seconds;
  if (elapsedS < 60) return "just now";
  return elapsedS < 7200 ? `${Math.round(elapsedS / 60)} min ago` : `${Math.round(elapsedS / 3600)} h ago`;
}

function renderSignal(alert) {
  const { time, x, y, z } = signals.get(alert.id);
  const points = time.map((t, i) => `${(t - alert.time).toFixed(2)},${-Math.hypot(x[i], y[i], z[i]).toFixed(2)}`);
  return createElement("div", {},
    createElement("svg", { class: "signal", viewBox: "-6 -4 12 4", preserveAspectRatio: "none", role: "img", "aria-label": "Acceleration around the detection" },
      createElement("path", { class: "axis", d: "M-6,-1H6" }), createElement("path", { d: `M${points.join("L")}` })),
    createScale("-6 s", "acceleration, 0 to 4 g", "+6 s"));
}

function renderAlert(alert) {
  const acknowledge = (query) => () => callApi(`alerts/${alert.id}/acknowledge`, "POST", query);
  const isOpen = alert.state === "open";
  const verdicts = [["Real", "real"], ["False alarm", "false alarm"]].map(
    ([text, verdict]) => createButton(text, acknowledge({ verdict }), alert.verdict === verdict));
  return createElement("article", { class: alert.state },
    createElement("p", {}, createElement(isOpen ? "b" : "span", {}, alert.message)),
    createElement("p", { class: "quiet" }, `Alert ${alert.id}, ${formatAge(alert.raised_at)}: ${alert.state}, ${alert.delivered ? "sent" : "not sent"}`),
    alert.has_signal && renderSignal(alert),
    ...(isDetection(alert) ? verdicts : []),
    isOpen && createButton("Acknowledge", acknowledge({})));
}

function renderDay(bouts, midnight) {
  const bars = bouts.map((bout) => createElement("rect", {
    x: bout.start - midnight, width: Math.max(bout.end - bout.start, 60), height: 1, fill: getLabelColor(bout.label),
  }));
  return createElement("div", {},
    createElement("svg", { class: "day", viewBox: "0 0 86400 1", preserveAspectRatio: "none", role: "img", "aria-label": "Today" }, ...bars),
    createScale("0:00", "6:00", "12:00", "18:00", "24:00"));
}

function renderSubject({ subject, label, since, is_silent, muted_until, seen, bouts, midnight }) {
  const status = is_silent ? "silent" : label ? `${formatLabel(label)}, since ${formatTime(since)}` : model.event_name ? "being watched" : "no activity known";
  const mute = (minutes) => () => callApi("subjects/mute", "POST", { subject, minutes });
  const remove = () => confirm(`Remove ${subject}, and all of their stored data?`) && callApi("subjects", "DELETE", { subject });
  return createElement("article", {},
    createElement("p", { class: is_silent ? "silent" : RESERVED_LABELS.has(label) ? "no-behaviour" : "" }, createElement("b", {}, subject), `: ${status}`),
    createElement("p", { class: "quiet" }, `Last seen ${seen}`, muted_until && `. Muted until ${formatTime(muted_until)}`),
    bouts && renderDay(bouts, midnight),
    muted_until ? createButton("Unmute", mute(0)) : createButton("Mute for an hour", mute(60)),
    is_silent && createButton("Remove", remove));
}

// A card is rendered again only when its record changes, so that a refresh does not interrupt a tap.
function renderList(id, records, render, emptyText = "") {
  const existingNodes = new Map([...getElement(id).children].map((node) => [node.key, node]));
  const nodes = records.map((record) => {
    const key = JSON.stringify(record);
    return existingNodes.get(key) ?? Object.assign(render(record), { key });
  });
  const isUnchanged = nodes.length && nodes.length === existingNodes.size && nodes.every((node, i) => node === getElement(id).children[i]);
  if (!isUnchanged) getElement(id).replaceChildren(...(nodes.length ? nodes : [emptyText]));
}

async function loadBoard() {
  model ??= await callApi("model");
  const midnight = new Date().setHours(0, 0, 0, 0) / 1000;
  const [allOpenAlerts, recentAlerts, allSubjects] = await Promise.all([
    callApi("alerts", "GET", { state: "open" }), callApi("alerts", "GET", { limit: 200 }), callApi("subjects")]);
  const openAlerts = allOpenAlerts.reverse().sort((a, b) => isDetection(b) - isDetection(a)).slice(0, MAX_OPEN_ALERTS);
  const closedAlerts = recentAlerts.filter((alert) => alert.state !== "open").reverse().slice(0, MAX_CLOSED_ALERTS);
  const subjects = allSubjects.sort((a, b) => rankSubject(b) - rankSubject(a)).slice(0, MAX_SUBJECTS);
  await Promise.all([
    ...[...openAlerts, ...closedAlerts].map(async (alert) => {
      alert.age = formatAge(alert.raised_at);
      if (alert.has_signal && !signals.has(alert.id)) signals.set(alert.id, await callApi(`alerts/${alert.id}/signal`));
    }),
    ...subjects.map(async (subject) => {
      Object.assign(subject, { midnight, seen: formatAge(subject.seen_at), seen_at: undefined });
      if (!model.event_name) subject.bouts = await callApi("bouts", "GET", { subject: subject.subject, since: midnight });
    }),
  ]);
  renderList("open", openAlerts, renderAlert);
  renderList("earlier", closedAlerts, renderAlert, "None.");
  renderList("subjects", subjects, renderSubject, "Nothing has come yet.");
  const drawnLabels = new Set(subjects.flatMap(({ bouts = [] }) => bouts.map((bout) => bout.label)));
  const legendLabels = [...listBehaviours(), ...[...RESERVED_LABELS.keys()].filter((label) => drawnLabels.has(label))];
  getElement("legend").replaceChildren(...(model.event_name ? [] : legendLabels).map((label) => {
    const swatch = createElement("i", {});
    swatch.style.background = getLabelColor(label);
    return createElement("span", {}, swatch, formatLabel(label));
  }), allSubjects.length > subjects.length ? `These are ${subjects.length} of ${allSubjects.length}.` : "");
  return allOpenAlerts.length;
}

async function refresh() {
  let headline, needsAttention = true, needsToken = false;
  try {
    const [openCount, health] = await Promise.all([loadBoard(), fetch("healthz")]);
    needsAttention = openCount > 0 || !health.ok;
    headline = !health.ok ? "The service cannot store: check its disk" : openCount ? `${openCount} open alert${openCount > 1 ? "s" : ""}` : "No open alerts";
  } catch (error) {
    needsToken = error.status === 401;
    headline = needsToken ? "Enter the token" : "The service cannot be reached, so this is out of date";
  }
  document.title = getElement("headline").textContent = headline;
  getElement("headline").className = needsAttention && !needsToken ? "alarm" : "";
  getElement("sign-in").hidden = !needsToken;
  getElement("board").hidden = needsToken || !model;
}

getElement("sign-in").onsubmit = (event) => {
  event.preventDefault();
  localStorage.token = event.target.token.value.trim();
  refresh();
};
bindAction(getElement("test"), () => callApi("alerts/test", "POST"));
bindAction(getElement("export"), async () => {
  createElement("a", { href: URL.createObjectURL(await callApi("verdicts.csv")), download: "verdicts.csv" }).click();
});
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
}
