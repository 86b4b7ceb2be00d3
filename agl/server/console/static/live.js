// Staying up to date. Streams reconnect by themselves, and rest while their tab is hidden,
// because a browser has only six connections to one server for all its tabs.

import { get } from "./api.js";

const FIRST_RETRY_MS = 300;
const LAST_RETRY_MS = 4000;
const GATHER_MS = 200;

// Calls `onMessage` with each message of the stream at `address()`, until `signal` aborts.
export function stream(address, onMessage, signal, onLink = () => {}) {
  let source, timer;
  let wait = FIRST_RETRY_MS;
  const close = () => {
    source?.close();
    clearTimeout(timer);
  };
  const open = () => {
    close();
    if (document.hidden || signal.aborted) return;
    source = new EventSource(address());
    source.onopen = () => onLink(true);
    source.onmessage = ({ data }) => {
      wait = FIRST_RETRY_MS;
      onMessage(JSON.parse(data));
    };
    source.onerror = () => {
      close();
      onLink(false);
      timer = setTimeout(open, wait);
      wait = Math.min(wait * 2, LAST_RETRY_MS);
    };
  };
  document.addEventListener("visibilitychange", open, { signal });
  signal.addEventListener("abort", close);
  open();
}

const bus = new EventTarget();

export function connect(onLink) {
  const link = (up) => {
    onLink(up);
    if (!up) get("/api/host").catch(() => {}); // a stream cannot tell us that we were signed out
  };
  const announce = (detail) => bus.dispatchEvent(new CustomEvent("notice", { detail }));
  stream(() => "/api/events?topic=%23", announce, new AbortController().signal, link);
}

// Runs `load` now, after every reconnect or reload, and on the notices that `topics` names or
// accepts. Runs never overlap, so an old answer cannot land on a newer one. Returns the trigger.
export function keepFresh(load, { topics = [], everyMs, signal }) {
  let running = null;
  let again = false;
  const refresh = () => {
    again = true;
    return (running ??= (async () => {
      try {
        while (again && !signal.aborted) {
          again = false;
          await load();
          if (again) await new Promise((resolve) => setTimeout(resolve, GATHER_MS));
        }
      } finally {
        await null; // so that `running` is set before it is cleared
        running = null;
      }
    })());
  };
  const wanted = ({ event, data }) =>
    ["host.hello", "host.plugins"].includes(event) ||
    (Array.isArray(topics) ? topics.includes(event) : topics(event, data ?? {}));
  bus.addEventListener("notice", ({ detail }) => wanted(detail) && refresh(), { signal });
  if (everyMs) {
    const timer = setInterval(() => document.hidden || refresh(), everyMs);
    signal.addEventListener("abort", () => clearInterval(timer));
  }
  refresh();
  return refresh;
}
