// Forms in a dialog. One that is refused stays open, with the reason and all that was typed.

import { div } from "./parts.js";
import { html, span } from "./viewer.js";

export function openDialog(title, ...children) {
  const dialog = html("dialog", { "aria-label": title, onclose: () => dialog.remove() }, html("h2", {}, title), ...children);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// A field is { name, label, hint?, value?, options? ({value: label}), rows?, when?(values) },
// and any attributes of its control.
export function ask({ title, note, fields = [], confirm = "Save", danger, submit }) {
  const rows = fields.map(row);
  const problem = html("p", { class: "problem", role: "alert", hidden: true });
  const cancel = html("button", { type: "button", class: "button", onclick: () => dialog.close() }, "Cancel");
  const form = html("form", { onsubmit: send, onchange: reveal },
    note && html("p", { class: "note" }, note), rows, problem,
    div("buttons", cancel, html("button", { class: danger ? "button main danger" : "button main" }, confirm)));
  const values = () => Object.fromEntries(new FormData(form));

  function reveal() {
    fields.forEach(({ when }, index) => {
      if (when) rows[index].hidden = rows[index].querySelector("[name]").disabled = !when(values());
    });
  }

  async function send(event) {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      await submit(values());
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
      problem.hidden = false;
    }
    form.ariaBusy = null;
  }

  reveal();
  const dialog = openDialog(title, form);
}

export const confirmRemoval = (title, note, submit, confirm = "Delete") => ask({ title, note, confirm, danger: true, submit });

function row({ label, hint, value, options, when, ...attributes }) {
  const tag = options ? "select" : attributes.rows ? "textarea" : "input";
  const choices = Object.entries(options ?? {}).map(([key, text]) => html("option", { value: key }, text));
  const control = html(tag, { class: "field", autocomplete: "off", "aria-label": label, "aria-description": hint, ...attributes }, choices);
  if (value != null) control.value = value;
  return html("label", {}, html("b", {}, label), control, hint && span("hint", hint));
}
