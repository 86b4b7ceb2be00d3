// Artifacts, each in a frame with no origin: its scripts get no cookie, and cannot reach this page.

import { get, path, remove } from "./api.js";
import { confirmRemoval } from "./dialog.js";
import { listing } from "./listing.js";
import { blank, chatLink, div, facts, iconButton, item, link, when } from "./parts.js";
import { clamp, fill, html, icon, span, tile } from "./viewer.js";

const REF = /\n?\[artifact:([\w-]+)@(\d+)\]/g;
const SYMBOLS = { "vega-lite": "chart", svg: "graph", markdown: "book", html: "function" };

export const withoutRefs = (text) => text.replace(REF, "");
export const refsIn = (text) => Array.from(text.matchAll(REF), ([, id, version]) => ({ id, version: Number(version) }));

addEventListener("message", ({ source, data }) => {
  const frame = [...document.querySelectorAll(".artifact iframe")].find((each) => each.contentWindow === source);
  if (frame && Number.isFinite(data?.height)) frame.style.height = `${clamp(data.height, 60, 720)}px`;
});

export function artifactCard({ id, version }) {
  const card = html("figure", { class: "artifact card" }, div("skeleton", div("")));
  const address = path`/plugins/artifact/artifacts/${id}`;
  get(address, { version }).then(
    ({ title, kind, version: shown, code }) => {
      const page = `${address}/page?version=${shown}`;
      const name = title || kind;
      const frame = html("iframe", { class: kind, sandbox: "allow-scripts", src: page, title: name, loading: "lazy" });
      const source = html("pre", { hidden: true, tabindex: 0 }, code);
      const flip = () => ([frame.hidden, source.hidden] = [source.hidden, frame.hidden]);
      fill(card,
        html("figcaption", {}, tile(SYMBOLS[kind], "model"), html("b", { class: "text" }, name), shown > 1 && span("count", `version ${shown}`), span("gap"),
          iconButton("function", "Show or hide the source", flip),
          html("a", { class: "quiet", href: page, target: "_blank", "aria-label": "Open in a new tab", title: "Open in a new tab" }, icon("open"))),
        frame, source);
    },
    (error) => fill(card, html("figcaption", {}, tile("chart", "plain"), span("hint", error.status === 404 ? "This artifact was deleted, or its plugin is off." : error.message))),
  );
  return card;
}

export function artifactsPage({ id, signal }) {
  if (id) return { body: div("page", artifactCard({ id })), actions: html("a", { class: "button", href: "#/artifacts" }, icon("back"), "All artifacts") };
  const discard = (artifact) => confirmRemoval("Delete this artifact?", "All its versions go with it.", () => remove(path`/plugins/artifact/artifacts/${artifact.id}`));
  const list = listing({
    from: "/plugins/artifact/artifacts",
    topics: ["artifact.changed"],
    signal,
    empty: () => blank("chart", "No artifacts yet", "Ask the agent for a chart, a diagram or a small page."),
    draw: (artifact) => item(SYMBOLS[artifact.kind], "model", link(path`#/artifacts/${artifact.id}`, artifact.title || artifact.id),
      facts(artifact.kind, `version ${artifact.version}`, when(artifact.created_at), artifact.session_id && chatLink(artifact.session_id)),
      iconButton("trash", "Delete", () => discard(artifact))),
  });
  return { body: div("page", list) };
}
