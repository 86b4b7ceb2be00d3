// A list box that builds only the rows in sight, so that its length costs nothing.

const MAX_SCROLL_PX = 8e6; // browsers cap an element's height; past this, scrolling is scaled

class VirtualList {
  // `onMove(index)` follows the arrow keys, `onPick` Enter and `onClick` the mouse.
  // `onSight(first, end)` is told which rows are about to be built.
  constructor(element, { rowHeight, row, onMove, onPick = onMove, onClick = onMove, onSight, empty }) {
    Object.assign(this, { element, rowHeight, row, onMove, onPick, onSight, count: 0, selected: -1 });
    this.rows = html("div", { class: "rows", role: "presentation" });
    this.spacer = html("div", { class: "spacer", role: "presentation" }, this.rows);
    configure(element, {
      class: "list", role: "listbox", tabindex: 0, "data-empty": empty,
      style: { "--row": `${rowHeight}px` },
      onscroll: () => this.draw(),
      onkeydown: (key) => this.press(key),
      // Not "click": during a replay the row may be replaced before the button comes up.
      onmousedown: (press) => {
        const clicked = press.target.closest("[data-index]");
        if (!clicked || press.button !== 0) return;
        press.preventDefault();
        element.focus({ preventScroll: true, focusVisible: false });
        onClick(Number(clicked.dataset.index), press.target);
      },
    }, [this.spacer]);
    new ResizeObserver(() => this.select(this.selected)).observe(element);
  }

  resize(count) {
    this.count = count;
    this.spacer.style.height = `${Math.min(count * this.rowHeight, MAX_SCROLL_PX)}px`;
    this.element.classList.toggle("is-empty", count === 0);
  }

  // Pixels of rows for each pixel scrolled.
  get scale() {
    const [full, sight] = [this.count * this.rowHeight, this.element.clientHeight];
    return full > MAX_SCROLL_PX ? (full - sight) / (MAX_SCROLL_PX - sight) : 1;
  }

  select(index, reveal = true) {
    this.selected = index;
    if (reveal && index >= 0) {
      const { element, rowHeight, scale } = this;
      const top = index * rowHeight;
      element.scrollTop = clamp(element.scrollTop * scale, top + rowHeight - element.clientHeight, top) / scale;
    }
    this.draw();
  }

  draw() {
    const { element, rowHeight } = this;
    const top = element.scrollTop * this.scale;
    const first = Math.max(0, Math.floor(top / rowHeight) - 4);
    const end = Math.min(this.count, Math.ceil((top + element.clientHeight) / rowHeight) + 4);
    if (end > first) this.onSight?.(first, end);
    const rows = [];
    for (let index = first; index < end; index++) {
      const row = this.row(index);
      Object.assign(row, {
        id: `${element.id}-${index}`, role: "option",
        ariaSelected: index === this.selected, ariaPosInSet: index + 1, ariaSetSize: this.count,
      });
      row.dataset.index = index;
      rows.push(row);
    }
    this.rows.style.top = `${element.scrollTop - top + first * rowHeight}px`;
    this.rows.replaceChildren(...rows);
    element.setAttribute("aria-activedescendant", this.selected < 0 ? "" : `${element.id}-${this.selected}`);
  }

  press(key) {
    const page = Math.floor(this.element.clientHeight / this.rowHeight);
    const by = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity }[key.key];
    if (this.count === 0) return;
    if (by) this.onMove(clamp(this.selected + by, 0, this.count - 1));
    else if (key.key === "Enter" && this.selected >= 0) this.onPick(this.selected);
    else return;
    key.preventDefault();
  }
}
