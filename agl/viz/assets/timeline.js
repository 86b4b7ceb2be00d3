// The timeline: a row for every run, node, model call and tool call, under a chart of the spend.

const SPAN_LOOKS = {
  graph: ["graph", "plain"], loop: ["loop", "plain"], node: ["dot", "node"], model: ["model", "model"], tool: ["tool", "tool"],
};
const CHART_POINTS = 400;

// A node or a tool that only runs one loop shares a row with it.
function shownChildren(parent) {
  const [only, another] = parent.children;
  return !parent.run && only?.run && !another ? only.children : parent.children;
}

function tickStep(length) {
  const unit = length > 6e5 ? 6e4 : 1;
  const power = 10 ** Math.floor(Math.log10(Math.max(1, length / unit / 5)));
  return unit * power * [1, 2, 5, 10].find((factor) => length / (unit * power * factor) <= 5);
}

class Timeline {
  constructor(app) {
    this.app = app;
    this.list = new VirtualList(byId("spans"), {
      rowHeight: 26,
      row: (index) => this.row(this.rows[index]),
      onMove: (index) => this.moveTo(index),
      onPick: (index) => this.fold(index),
      onClick: (index, target) => (target.closest(".fold") ? this.fold(index) : this.moveTo(index)),
    });
    byId("chart").addEventListener("click", ({ clientX, currentTarget }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      app.go(countUpTo(this.view.times, ((clientX - left) / width) * this.view.length) - 1);
    });
  }

  show(view) {
    Object.assign(this, { view, folded: new Set(), position: view.last, length: view.length || 1 });
    this.flatten();
    this.list.element.scrollTop = 0;
    this.drawScale();
  }

  flatten() {
    this.rows = [];
    this.rowOf = new Map();
    const add = (timed, depth) => {
      const children = shownChildren(timed);
      this.rowOf.set(timed, this.rows.length);
      this.rows.push({ timed, depth, foldable: children.length > 0 });
      if (!this.folded.has(timed)) for (const child of children) add(child, depth + 1);
    };
    add(this.view.run.span, 0);
    this.list.resize(this.rows.length);
  }

  fold(index) {
    const { timed } = this.rows[index];
    if (!this.folded.delete(timed)) this.folded.add(timed);
    this.flatten();
    this.list.select(index, false);
  }

  moveTo(index) {
    const { timed } = this.rows[index];
    this.app.go(this.view.positionOf(timed.last ?? timed.first));
    this.list.select(index);
  }

  row({ timed, depth, foldable }) {
    const { view, length } = this;
    const { usage, last } = timed;
    const [from, to] = view.extent(timed);
    const [symbol, ownTone] = SPAN_LOOKS[timed.type];
    const tone = !last ? "warn" : timed.failed ? "bad" : ownTone;
    const ms = !timed.run && Number.isFinite(last?.event.ms) ? last.event.ms : to - from;
    const aside = timed.type === "model" && timed.first.event.model;
    const future = view.positionOf(timed.first) > this.position;
    return html("div", { class: `lane${future ? " future" : ""}${foldable ? " group" : ""}`, "data-tone": tone },
      html("span", { class: "label", style: { "--depth": Math.min(depth, 8) }, title: timed.label },
        span(foldable ? "fold" : "leaf", foldable && icon(this.folded.has(timed) ? "forward" : "down")),
        icon(symbol), span("text", oneLine(timed.label), aside && html("small", {}, oneLine(aside, 60)))),
      span("track", html("i", {
        class: last ? "extent" : "extent open",
        style: { left: percent(from / length), width: percent((to - from) / length) },
      })),
      span("figure", usage.calls > 0 && compact(usage.tokens)),
      span("figure", usage.calls > 0 && cost(usage, view.totals[view.last].usd < 1 ? 5 : 4)),
      span("figure", last ? duration(ms) : "no end"));
  }

  drawScale() {
    const { view, length } = this;
    const total = view.totals[view.last];
    const staircase = (key) => Array.from({ length: CHART_POINTS + 1 }, (_, x) => {
      const sofar = view.totals[countUpTo(view.times, (x / CHART_POINTS) * length * 1.000001) - 1]?.[key] ?? 0;
      return `H${x}V${(100 - (sofar / total[key]) * 96).toFixed(1)}`;
    }).join("");
    const step = tickStep(length);
    const ticks = Array.from({ length: Math.ceil((length * 0.93) / step) }, (_, index) => index * step);
    const at = (time) => ({ left: percent(time / length) });
    const tickLabel = (time) => duration(time).replace(/\.0+ | 0[sm]$/, " ").replace(/(\.\d)0 /, "$1 ");

    fill(byId("legend"),
      total.tokens > 0 && html("span", { "data-tone": "model" }, "tokens"),
      total.usd > 0 && html("span", { "data-tone": "warn" }, "cost"));
    fill(byId("chart"),
      svg("svg", { viewBox: `0 0 ${CHART_POINTS} 100`, preserveAspectRatio: "none" },
        total.tokens > 0 && svg("path", { class: "tokens", d: `M0 100${staircase("tokens")}V100z` }),
        total.usd > 0 && svg("path", { class: "spend", d: `M0 100${staircase("usd")}` })),
      ticks.map((time) => html("span", { class: "tick", style: at(time) }, time ? tickLabel(time) : "0")));
    this.playhead = html("i", { class: "playhead" });
    fill(byId("ruler"),
      ticks.map((time) => html("i", { class: "rule", style: at(time) })),
      view.breaks.slice(-20).map(({ time, idle }) => html("i", {
        class: time > length / 2 ? "break late" : "break", style: at(time),
      }, span("", `resumed after ${duration(idle)}`))),
      this.playhead);
  }

  seek(position) {
    const { view } = this;
    this.position = position;
    this.playhead.style.left = percent(view.times[position] / this.length);
    this.playhead.hidden = position === view.last;
    let timed = view.entries[position].span;
    while (timed && !this.rowOf.has(timed)) timed = timed.parent;
    this.list.select(this.rowOf.get(timed) ?? 0);
  }
}
