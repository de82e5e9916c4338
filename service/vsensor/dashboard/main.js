// What is chosen, and the polling that keeps it up to date.

import { call, get, Refusal, save } from "./api.js";
import { $, clock, say, showCard, showChannel, showEvents, showStreams } from "./panels.js";
import { clearPlots, drawHistory, drawScalogram, drawSignal, drawSpectrum } from "./plots.js";

const LIVE_ROWS = innerWidth < 700 ? 150 : 400;
const [POINTS, ANALYSED_ROWS, MOST_ANALYSED_ROWS, HOUR] = [1200, 2048, 65_000, 3_600_000];

// `view` is replaced on each choice, so that an answer to an earlier one is known and dropped. Null `to` is live.
let view = {};
let streams = [];
let wake = () => {};

function choose(change) {
  view = { ...view, ...change, slowAt: 0 };
  wake();
}

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  $("main").hidden = true;
  clearPlots();
  choose({ stream: address.get("stream"), channel: address.get("channel"), span: null, to: null, card: null });
}

const channelPath = (...more) => ["streams", view.stream, "channels", view.channel, ...more];
const zoomTo = (from, to) => choose({ span: to - from, to });

async function update(asked) {
  const began = performance.now();
  const slow = began >= asked.slowAt;
  if (slow) streams = await get(["streams"]);
  if (view !== asked) return;
  showStreams(streams, view);
  const listed = streams.find((each) => each.name === view.stream);
  const column = listed?.channels.findIndex((each) => each.name === view.channel) ?? -1;
  if (column < 0) {
    $("main").hidden = true;
    if (!view.stream) ($("#streams a:not([data-health=ok], [data-health=stale])") ?? $("#streams a"))?.click();
    else throw new Refusal(`There is no channel ${view.channel} in a stream ${view.stream}.`);
    return;
  }

  const path = ["streams", view.stream];
  const [stream, latest, demo] = await Promise.all([get(path), get([...path, "latest"]), get([...path, "demo"])]);
  if (view !== asked) return;
  const rowMs = 1000 / stream.rate_hz;
  const span = Math.max(view.span ?? LIVE_ROWS * rowMs, 10 * rowMs);
  const to = view.to ?? stream.to ?? Date.now();
  const [range, bucketed] = [{ from: to - span, to }, span / rowMs >= POINTS];
  const [rows, truth] = await Promise.all([
    get(channelPath("series"), { ...range, format: "chart", max_points: POINTS }),
    demo.simulated && !bucketed ? get([...path, "demo", view.channel], range) : [],
  ]);
  if (view !== asked) return;
  view.shown = { ...range, span, stream };
  $("main").hidden = false;
  $("#zoom [value=live]").ariaPressed = view.to === null;
  say($("#range"), `${Number((span / 1000).toPrecision(3))} s to ${clock(to)}`);
  showChannel(stream, stream.channels[column], latest[column], demo);
  drawSignal(rows, truth, bucketed, [range.from, to], zoomTo);
  if (slow) await updateSlowly(asked, stream.channels[column].unit || "unit", began);
}

// Once a second, or less often if it takes long.
async function updateSlowly(asked, unit, began) {
  const { stream, from, to, span } = view.shown;
  const rowMs = 1000 / stream.rate_hz;
  const analysed = { from: to - Math.min(Math.max(span, ANALYSED_ROWS * rowMs), MOST_ANALYSED_ROWS * rowMs), to };
  const end = Math.min(stream.to ?? to, to + HOUR / 2);
  const about = { from: Math.min(from, Math.max(stream.from ?? from, end - HOUR)), to: Math.max(end, to) };
  const [history, spectrum, scalogram, events, card] = await Promise.all([
    get(channelPath("series"), { ...about, format: "chart", max_points: 500 }),
    get(channelPath("spectrum"), analysed),
    get(channelPath("scalogram"), analysed),
    get(["streams", view.stream, "events"], { limit: 50 }),
    view.card?.version === stream.version ? view.card : get(["models", stream.model], { version: stream.version }),
  ]);
  if (view !== asked) return;
  Object.assign(view, { card, slowAt: performance.now() + Math.max(1000, 4 * (performance.now() - began)) });
  const seconds = Number(((analysed.to - Math.max(analysed.from, stream.from)) / 1000).toPrecision(2));
  const sources = [...new Set(scalogram.source)].join(" and ");
  say($("#spectrum-note"), sources && `(${unit})²/Hz, over the last ${seconds} s`);
  say($("#scalogram-note"), sources && `${unit}, of ${sources} values`);
  drawHistory(history, [about.from, about.to], [from, to], zoomTo);
  drawSpectrum(spectrum);
  drawScalogram(scalogram);
  showEvents(events);
  showCard(card, view.channel);
}

function showLink(error) {
  const lost = error && !(error instanceof Refusal);
  document.body.classList.toggle("behind", Boolean(error));
  say($("#link"), lost ? "Disconnected" : error ? "Not updating" : "Connected");
  say(
    $("#problem"),
    lost ? "The service does not answer, so what is shown is old. Trying again." : (error?.message ?? ""),
  );
}

async function poll() {
  for (;;) {
    const asked = view;
    let pause = 200;
    try {
      // A drag would be lost if its chart were drawn again.
      if (!document.hidden && !$(".dragcover")) await update(asked).then(() => view === asked && showLink());
      if (!view.stream || view.to !== null) pause = 1000;
    } catch (error) {
      showLink(error);
      [view.slowAt, pause] = [0, 1000];
    }
    if (view !== asked) continue;
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, pause);
    });
  }
}

function on(selector, type, action) {
  $(selector).addEventListener(type, async ({ target }) => {
    try {
      if (target.matches("button, input")) await action(target.value);
    } catch (error) {
      alert(`That was not done. ${error.message}`);
    }
  });
}

on("#skip", "click", () => $("main").focus());
on("#mode", "change", (mode) => call(channelPath(), {}, { mode }).then(() => choose()));
on("#demo", "click", (fault) => call(["streams", view.stream, "demo", view.channel], {}, { fault: fault || null }));
on("#zoom", "click", async (action) => {
  const { from, to, span, stream } = view.shown;
  const whole = Math.max(stream.to - stream.from, span);
  const until = (end) => (end >= stream.to ? null : Math.max(end, stream.from + span / 2));
  const moves = {
    live: { span: null, to: null },
    earlier: { span, to: until(to - span / 2) },
    later: { span, to: until(to + span / 2) },
    in: { span: span / 3, to: view.to && to - span / 3 },
    out: { span: Math.min(3 * span, whole), to: view.to && until(to + span) },
    all: { span: whole, to: stream.to },
  };
  if (action) return choose(moves[action]);
  say($("#csv"), "Saving…");
  await save(["streams", view.stream, "export"], { from, to, channels: view.channel }).finally(() =>
    say($("#csv"), "Save CSV"),
  );
});
on("#open-report", "click", async () => {
  const { model, version } = view.shown.stream;
  $("#report iframe").srcdoc = await (await call(["models", model, "report"], { version })).text();
  $("#report").showModal();
});
addEventListener("hashchange", followAddress);
followAddress();
poll();
