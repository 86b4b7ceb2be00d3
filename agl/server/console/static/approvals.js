// What waits for a person: guarded tool calls, and the gates of workflows.

import { getPages, path, post, turnPath } from "./api.js";
import { ask } from "./dialog.js";
import { listing } from "./listing.js";
import { blank, button, chatLink, dated, div, facts } from "./parts.js";
import { html, oneLine, span, tile } from "./viewer.js";

export const WAITING_TOPICS = ["host.turn", "workflows.changed"];

// Controls and the marks that hide or reorder text are spelled out: what is read is what will run.
const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const visible = (text) => text.replace(HIDDEN, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);
const verbatim = (value) => html("pre", { tabindex: 0 }, visible(typeof value === "string" ? value : JSON.stringify(value, null, 2)));

export const argumentList = (given) =>
  html("dl", { class: "arguments" }, Object.entries(given ?? {}).flatMap(([name, value]) => [html("dt", {}, visible(name)), html("dd", {}, verbatim(value))]));

const request = (symbol, title, details, content, ...buttons) =>
  html("div", { class: "approval", "data-tone": "warn", role: "group", "aria-label": "Approval" },
    html("header", {}, tile(symbol, "warn"), span("what", title)), content, html("footer", {}, details, div("end", ...buttons)));

export function approvalCard({ turn, call }, { inInbox } = {}) {
  const decide = (approve, reason) => post(`${turnPath(turn)}/decisions`, { call_id: call.id, approve, reason });
  const deny = () => ask({
    title: `Deny ${call.name}?`,
    fields: [{ name: "reason", label: "Reason", hint: "Optional. The model reads it." }],
    confirm: "Deny",
    danger: true,
    submit: ({ reason }) => decide(false, reason),
  });
  return request("shield", ["Allow ", html("b", { class: "mono" }, call.name), "?", inInbox && span("hint text", oneLine(turn.prompt, 120))],
    facts(dated("Expires", turn.decide_by), inInbox && chatLink(turn.session_id, turn.incognito)),
    argumentList(call.arguments),
    button("Deny", deny), button("Approve", () => decide(true), { main: true, symbol: "check" }));
}

export function gateCard({ run, gate }) {
  const decide = (decision, text) => post(path`/plugins/workflows/runs/${run.run_id}/resume`, { decision, step: gate.step, text });
  const edit = () => ask({
    title: `Edit ${gate.step}`,
    fields: [{ name: "text", label: "Prompt", rows: 10, value: gate.prompt, required: true }],
    confirm: "Run the step",
    submit: ({ text }) => decide("edit", text),
  });
  const reject = () => ask({
    title: `Reject ${gate.step}?`,
    note: "The step fails without running. Later steps still run, and are told why.",
    fields: [{ name: "text", label: "Reason", hint: "Optional." }],
    confirm: "Reject",
    danger: true,
    submit: ({ text }) => decide("reject", text),
  });
  return request("graph", ["Run ", html("b", { class: "mono" }, gate.step), " of ", html("b", {}, run.workflow), "?"],
    facts(run.run_id, run.session_id && chatLink(run.session_id)),
    argumentList({ prompt: gate.prompt }),
    button("Reject", reject), button("Edit", edit), button("Approve", () => decide("approve"), { main: true, symbol: "check" }));
}

export const callsOf = ({ id, session_id, prompt, incognito, decide_by, status, pending }) =>
  status === "paused" ? pending.map((call) => ({ turn: { id, session_id, prompt, incognito, decide_by }, call })) : [];

export async function waitingGates(host) {
  if (!host.loaded.has("workflows")) return [];
  const { items } = await getPages("/plugins/workflows/runs", { status: "paused" });
  return items.flatMap(({ run_id, workflow, session_id, waiting }) => waiting.map((gate) => ({ run: { run_id, workflow, session_id }, gate })));
}

export async function waiting(host) {
  const [turns, gates] = await Promise.all([getPages("/api/approvals"), waitingGates(host)]);
  return { items: [...turns.items.flatMap(callsOf), ...gates] };
}

export function approvalsPage({ host, signal }) {
  const list = listing({
    from: () => waiting(host),
    topics: WAITING_TOPICS,
    signal,
    className: "stack",
    empty: () => blank("shield", "Nothing needs you", "A guarded tool or a workflow's gate waits here until you decide."),
    draw: (entry) => (entry.gate ? gateCard(entry) : approvalCard(entry, { inInbox: true })),
  });
  return { body: div("page", list) };
}
