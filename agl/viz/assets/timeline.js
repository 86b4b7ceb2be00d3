// The timeline: a row for every run, node, model call and tool call, under a chart of the spend.

const SPAN_LOOKS = {
  graph: ["graph", "plain"], loop: ["loop", "plain"], node: ["dot", "node"], model: ["model", "model"], tool: ["tool", "tool"],
};
const CHART_POINTS = 400;
const ZOOM_PAST_ROWS = 150; // with more, the bars on a whole run's axis are slivers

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

const roundDuration = (ms) => duration(ms).replace(/\.0+ | 0[sm]$/, " ").replace(/(\.\d)0 /, "$1 ");

class Timeline {
  constructor(app) {
    this.app = app;
    this.list = new VirtualList(byId("spans"), {
      rowHeight: 26,
      row: (index) => this.row(this.rows[index]),
      onMove: (index) => this.moveTo(index),
      onPick: (index) => this.fold(index),
      onClick: (index, target) => (target.closest(".fold") ? this.fold(index) : this.moveTo(index)),
      onSight: (first, end) => this.fitAxis(first, end),
    });
    this.lens = html("i", { class: "lens" });
    byId("zoom").addEventListener("click", () => {
      this.zoomed = !this.zoomed;
      this.list.draw();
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
    this.zoomed = this.rows.length > ZOOM_PAST_ROWS;
    this.drawChart();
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
    const { view, share } = this;
    const { usage, last } = timed;
    const [from, to] = view.extent(timed);
    const [symbol, ownTone] = SPAN_LOOKS[timed.type];
    const tone = !last ? "warn" : timed.failed ? "bad" : ownTone;
    const ms = !timed.run && !timed.resumed && Number.isFinite(last?.event.ms) ? last.event.ms : to - from;
    const aside = timed.type === "model" ? timed.first.event.model : depth > 0 && timed.run?.start?.task;
    const future = view.positionOf(timed.first) > this.position;
    return html("div", { class: `lane${future ? " future" : ""}${foldable ? " group" : ""}`, "data-tone": tone },
      html("span", { class: "label", style: { "--depth": Math.min(depth, 8) }, title: timed.label },
        span(foldable ? "fold" : "leaf", foldable && icon(this.folded.has(timed) ? "forward" : "down")),
        icon(symbol), span("text", oneLine(timed.label), aside && html("small", {}, oneLine(aside, 60)))),
      span("track", html("i", {
        class: last ? "extent" : "extent open",
        style: { left: percent(share(from)), width: percent(share(to) - share(from)) },
      })),
      span("figure", usage.calls > 0 && compact(usage.tokens)),
      span("figure", usage.calls > 0 && cost(usage, view.totals[view.last].usd < 1 ? 5 : 4)),
      span("figure", last ? duration(ms) : "no end"));
  }

  drawChart() {
    const { view, length } = this;
    const total = view.totals[view.last];
    const staircase = (key) => Array.from({ length: CHART_POINTS + 1 }, (_, x) => {
      const sofar = view.totals[countUpTo(view.times, (x / CHART_POINTS) * length) - 1]?.[key] ?? 0;
      return `H${x}V${(100 - (sofar / total[key]) * 96).toFixed(1)}`;
    }).join("");
    fill(byId("legend"),
      total.tokens > 0 && html("span", { "data-tone": "model" }, "tokens"),
      total.usd > 0 && html("span", { "data-tone": "warn" }, "cost"));
    fill(byId("chart"),
      svg("svg", { viewBox: `0 0 ${CHART_POINTS} 100`, preserveAspectRatio: "none" },
        total.tokens > 0 && svg("path", { class: "tokens", d: `M0 100${staircase("tokens")}V100z` }),
        total.usd > 0 && svg("path", { class: "spend", d: `M0 100${staircase("usd")}` })),
      this.lens);
  }

  // The stretch of time that the bars are drawn in: all of the run, or what the rows in sight cover.
  fitAxis(first, end) {
    const { view, length } = this;
    const leaves = this.rows.slice(first, end).filter((row) => !row.foldable || this.folded.has(row.timed));
    const extents = this.zoomed && leaves.length ? leaves.map((row) => view.extent(row.timed)) : [[0, length]];
    const from = Math.min(...extents.map((extent) => extent[0]));
    const width = Math.max(...extents.map((extent) => extent[1])) - from || 1;
    this.share = (time) => clamp((time - from) / width, 0, 1);

    const at = (time) => ({ left: percent(this.share(time)) });
    const inSight = (time) => time >= from && time <= from + width;
    const step = tickStep(width);
    const ticks = Array.from({ length: Math.ceil((width * 0.93) / step) }, (_, index) => index * step);
    const label = (offset) => (offset ? `${from ? "+" : ""}${roundDuration(offset)}` : from ? duration(from) : "0");
    const now = view.times[this.position];
    fill(byId("ticks"), ticks.map((offset) => html("span", { class: "tick", style: at(from + offset) }, label(offset))));
    fill(byId("ruler"),
      ticks.map((offset) => html("i", { class: "rule", style: at(from + offset) })),
      view.breaks.filter(({ time }) => inSight(time)).slice(-20).map(({ time, idle }) => html("i", {
        class: this.share(time) > 0.5 ? "break late" : "break", style: at(time),
      }, span("", `resumed after ${duration(idle)}`))),
      this.position < view.last && inSight(now) && html("i", { class: "playhead", style: at(now) }));
    byId("zoom").ariaPressed = this.zoomed;
    this.lens.hidden = !this.zoomed;
    Object.assign(this.lens.style, { left: percent(from / length), width: percent(width / length) });
  }

  seek(position) {
    this.position = position;
    let timed = this.view.entries[position].span;
    while (timed && !this.rowOf.has(timed)) timed = timed.parent;
    this.list.select(this.rowOf.get(timed) ?? 0);
  }
}
