// Markdown. The server parses it into a tree, and the elements are built here, one by one.

import { post } from "./api.js";
import { arrange, copyButton, div } from "./parts.js";
import { html } from "./viewer.js";

const BATCH = 10;
const REST_MS = 40;

const stale = new Set();
let working = false;

export class Prose {
  #blocks = [];

  constructor(text = "") {
    this.element = div("prose");
    this.text = "";
    this.set(text);
  }

  set(text) {
    if (text === this.text) return;
    this.text = text;
    stale.add(this);
    if (!working) work();
  }

  // Blocks that have not changed keep their elements, so a selection outlives the next word.
  show(trees) {
    this.#blocks = trees.map((tree, index) => {
      const key = JSON.stringify(tree);
      return this.#blocks[index]?.key === key ? this.#blocks[index] : { key, element: build(tree) };
    });
    arrange(this.element, this.#blocks.map((block) => block.element));
  }
}

export const prose = (text) => new Prose(text).element;

async function work() {
  working = true;
  await null; // lets the texts of one redraw gather
  while (stale.size) {
    const batch = [...stale].slice(0, BATCH);
    const texts = batch.map((each) => each.text);
    const began = performance.now();
    for (const each of batch) stale.delete(each);
    const plain = () => texts.map((text) => [["p", { class: "plain" }, text]]);
    const trees = await post("/console/markdown", { texts }).catch(plain);
    batch.forEach((each, index) => each.show(trees[index]));
    // The longer a text takes to parse, the less often it is sent.
    if (batch.length < BATCH) await new Promise((resolve) => setTimeout(resolve, REST_MS + performance.now() - began));
  }
  working = false;
}

function build(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  const element = html(tag, attributes, children.map(build));
  if (tag === "pre") return div("listing-block", element, copyButton(() => element.textContent));
  return tag === "table" ? div("sideways", element) : element;
}
