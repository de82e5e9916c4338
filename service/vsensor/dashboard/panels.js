// The page's text. Everything goes in as text nodes, so a name from a user stays text.

const MEANINGS = {
  ok: "The sensor is healthy",
  suspect: "The sensor disagrees with its neighbours, or is in doubt",
  unchecked: "The sample came too late to be checked",
  missing: "The sensor sends nothing",
  stuck: "The sensor is stuck on one value",
  clipped: "The sensor’s peaks are cut off",
  out_of_range: "The sensor reads outside its range",
  disabled: "An operator has set the sensor aside",
};
const SERVED = {
  measured: "Its own signal is served.",
  virtual: "An estimate from its neighbours is served in its place.",
  missing: "No value is served.",
};
const ALERTS = {
  strong_motion: "Strong motion, beyond anything in training.",
  model_mismatch: "Model mismatch: the channels do not follow each other as they did in training.",
};

export const $ = (selector) => document.querySelector(selector);
export const clock = (ms) => new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
const figure = (value, digits) => Number(value.toPrecision(digits)).toString();
const words = (name) => name.replaceAll("_", " ");

// A screen reader announces every change, so text that is the same is left alone.
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Rebuilt only when `items` change, so that focus, selection and scrolling are kept.
function fill(parent, items, build) {
  const key = JSON.stringify(items);
  if (parent.key !== key) parent.replaceChildren(...items.flatMap(build));
  parent.key = key;
}

// A clipped sensor is ok between its peaks, so the last row alone would hide it.
const shownHealth = (channel) => (channel.health === "ok" ? channel.condition : channel.health);

export function showStreams(streams, chosen) {
  const names = streams.map((stream) => [stream.name, stream.channels.map((channel) => channel.name)]);
  const link = (stream, channel) =>
    make("a", { href: `#${new URLSearchParams({ stream, channel })}` }, make("b", {}, channel), make("span", {}));
  fill($("#streams"), names, ([stream, channels]) =>
    make("li", {}, make("h2", {}, stream), make("p", {}), ...channels.map((channel) => link(stream, channel))),
  );
  $("#empty").hidden = streams.length > 0;
  streams.forEach((stream, at) => {
    const [, flags, ...links] = $("#streams").children[at].children;
    say(flags, [...(stream.stale ? ["stale"] : []), ...stream.alerts.map(words)].join(", "));
    stream.channels.forEach((channel, column) => {
      const health = shownHealth(channel);
      links[column].dataset.health = stream.stale ? "stale" : health;
      links[column].ariaCurrent = stream.name === chosen.stream && channel.name === chosen.channel;
      say(links[column].lastChild, stream.stale && stream.to !== null ? `was ${words(health)}` : words(health));
    });
  });
}

export function showChannel(stream, channel, latest, demo) {
  // A virtual value is given no more digits than its band has.
  const digits = latest.sigma
    ? Math.min(2 + Math.ceil(Math.log10(1 + Math.abs(latest.value) / latest.sigma / 2)), 7)
    : 6;
  const band = latest.sigma === null ? "" : ` ± ${figure(1.96 * latest.sigma, 2)}`;
  const lasting =
    latest.health === "ok" && channel.condition !== "ok" ? ` At times it is ${words(channel.condition)}.` : "";
  const notices = stream.alerts.map((alert) => ALERTS[alert]);
  if (latest.stale)
    notices.unshift(`Stale: no row has come${latest.received ? ` since ${clock(latest.received)}` : ""}.`);
  if (stream.band_hz) notices.push(`Estimates hold only ${stream.band_hz.join(" to ")} Hz.`);
  $("main").classList.toggle("stale", latest.stale);
  $("#source").dataset.health = latest.stale ? "stale" : latest.health;
  say($("#name"), channel.name);
  say($("#source"), ["suspect", "unchecked"].includes(latest.health) ? latest.health : latest.source);
  say(
    $("#reading"),
    latest.value === null ? "" : `${figure(latest.value, digits)}${band} ${channel.unit}${band && " (95%)"}`,
  );
  say($("#meaning"), latest.stale ? "" : `${MEANINGS[latest.health]}. ${SERVED[latest.source]}${lasting}`);
  say($("#notices"), notices.join(" "));
  $(`#mode [value=${channel.mode}]`).checked = true;
  $("#demo").hidden = !demo.simulated;
  const fault = new Map(Object.entries(demo.faults)).get(channel.name);
  for (const button of $("#demo").elements) if (button.value) button.ariaPressed = button.value === fault;
}

export function showEvents(events) {
  fill($("#events"), events.toReversed(), (event) => {
    const change = `${event.channel ?? words(event.type)}: ${words(event.from)} → ${words(event.to)}`;
    return make("li", {}, make("b", {}, change), make("time", {}, clock(event.time)), make("p", {}, event.reason));
  });
}

export function showCard(card, channel) {
  const score = new Map(Object.entries(card.scores)).get(channel) ?? {};
  const percent = (share, text) => share != null && `${figure(100 * share, 3)}% ${text}`;
  const more = card.training_files.length - 1;
  const facts = {
    Name: `${card.name} (${card.kind})`,
    Version: card.version,
    Rate: `${card.rate_hz} Hz, with ${card.lookahead} rows of look-ahead`,
    "Trained on": `${card.training_files[0].name}${more ? ` and ${more} more` : ""}`,
    "Leans on": score.leans_on?.join(", "),
    "Held-out error": percent(score.nrmse, "of this channel’s RMS") || "Not scored",
    "95% band": percent(score.coverage, "of held-out samples were inside"),
  };
  const known = Object.entries(facts).filter(([, fact]) => fact);
  fill($("#card"), known, ([term, fact]) => [make("dt", {}, term), make("dd", {}, fact)]);
}
