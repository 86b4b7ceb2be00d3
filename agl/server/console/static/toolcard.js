// One tool call: a line that unfolds to its arguments and result. A subagent's calls go inside it.

import { argumentList } from "./approvals.js";
import { withoutRefs } from "./artifacts.js";
import { div } from "./parts.js";
import { asText, badge, duration, fill, html, icon, oneLine, span, tile } from "./viewer.js";

export class ToolCard {
  constructor() {
    this.summary = html("summary");
    this.detail = div("detail");
    this.inner = div("inner");
    this.element = div("call", html("details", {}, this.summary, this.detail), this.inner);
  }

  update(fields) {
    const { name, arguments: given, result, ok, ms, decision, abandoned } = (this.fields = { ...this.fields, ...fields });
    const finished = result !== undefined;
    const denied = finished && !ok && asText(result).startsWith("error: denied");
    const gist = given?.title ?? given?.description ?? Object.values(given ?? {}).map(asText).join(" · ");
    fill(this.summary,
      tile(name === "task" ? "model" : "tool", finished && !ok ? "bad" : "tool"),
      html("b", { class: "mono" }, name),
      span("text", oneLine(gist, 160)),
      decision === "approved" && badge("good", "approved"),
      finished && !ok && badge("bad", denied ? "denied" : "failed"),
      finished ? !denied && span("figure", duration(ms || 0.5)) : abandoned ? badge("plain", "stopped") : html("span", { class: "spinner", role: "img", "aria-label": "Running" }),
      icon("down"));
    fill(this.detail, argumentList(given), finished && html("pre", { class: "result", tabindex: 0 }, withoutRefs(asText(result))));
  }
}
