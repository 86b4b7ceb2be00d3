// Tells the page around this frame how tall it should be.
new ResizeObserver(() => {
  parent.postMessage({ height: Math.ceil(document.documentElement.getBoundingClientRect().height) }, "*");
}).observe(document.documentElement);
