"""A web page as the text that a reader sees, with Markdown's marks for headings and links."""

import contextlib
import re
import time
from html.parser import HTMLParser
from urllib.parse import urljoin

TIME_LIMIT_S = 10.0
_CHUNK = 65_536
_MAX_LINK_CHARS = 2_000
_UNSEEN = {"script", "style", "template", "svg", "iframe", "select", "nav"}
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source"}
_VOID |= {"track", "wbr"}
_END_IS_OPTIONAL = {"p", "li", "dt", "dd", "tr", "td", "th", "option", "tbody", "thead", "tfoot"}
_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_PARAGRAPHS = {"p", "pre", "blockquote", "table", "ul", "ol", "dl", "hr", "title", *_HEADINGS}
_LINES = {"br", "div", "li", "tr", "dt", "dd", "section", "article", "header", "footer", "main"}
_LINES |= {"aside", "form", "figure", "figcaption", "caption", "summary", "details", "address"}


def html_text(html: str, url: str) -> str:
    """The text of `html`, with links made absolute against `url`."""
    reader = _Reader(url)
    deadline = time.monotonic() + TIME_LIMIT_S
    html = re.sub(r"&#\d{20,}", "", html).replace("<![", "<!-[")  # both make the parser raise
    html += " <br>"  # flushes the text; `close()` is quadratic on unclosed tags in older Pythons
    for at in range(0, len(html), _CHUNK):
        if time.monotonic() > deadline:
            reader.parts.append("\n[The rest of the page is too complex to read.]")
            break
        reader.feed(html[at : at + _CHUNK])
    return "".join(reader.parts).strip()


class _Reader(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._base = url
        self._unseen: list[str] = []  # the element being skipped, once per level of itself
        self._in_pre = False
        self._link = ""
        self._link_has_text = False
        # What goes before the next text. Kept pending, so that empty elements leave no trace.
        self._breaks = 0
        self._gap = self._mark = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        if self._unseen:
            if tag == self._unseen[0]:
                self._unseen.append(tag)
            return
        if tag in _UNSEEN or ("hidden" in values and tag not in _VOID | _END_IS_OPTIONAL):
            self._unseen.append(tag)
            return
        self._break_at(tag)
        if tag in _HEADINGS or tag == "li":
            self._mark = _HEADINGS.get(tag, "- ")
        elif tag in ("td", "th"):
            self._gap = " | "
        elif tag == "pre":
            self._in_pre = True
        elif tag == "img":
            self.handle_data(f" {values.get('alt') or ''} ")
        elif tag == "base":
            self._base = self._absolute(values.get("href")) or self._base
        elif tag == "a":
            self._end_link()
            self._link = self._absolute(values.get("href"))

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            if tag == self._unseen[0]:
                self._unseen.pop()
            return
        if tag == "a":
            self._end_link()
        elif tag == "pre":
            self._in_pre = False
        elif tag in _HEADINGS or tag in ("li", "ul", "ol"):
            self._mark = ""
        self._break_at(tag)

    def handle_data(self, data: str) -> None:
        if self._unseen or not data:
            return
        if self._in_pre:
            self._write(data)
            return
        if data[0].isspace():
            self._gap = self._gap or " "
        if words := data.split():
            self._write(" ".join(words))
            self._gap = " " if data[-1].isspace() else ""

    def _write(self, text: str) -> None:
        opening = "[" if self._link and not self._link_has_text else ""
        self.parts.append(("\n" * self._breaks or self._gap) + self._mark + opening + text)
        self._link_has_text = bool(self._link)
        self._breaks, self._gap, self._mark = 0, "", ""

    def _break_at(self, tag: str) -> None:
        self._breaks = max(self._breaks, 2 if tag in _PARAGRAPHS else int(tag in _LINES))

    def _end_link(self) -> None:
        if self._link_has_text:
            self.parts.append(f"]({self._link})")
        self._link, self._link_has_text = "", False

    def _absolute(self, href: str | None) -> str:
        """A link that the model could follow, or nothing."""
        with contextlib.suppress(ValueError):
            if href and not href.startswith("#"):
                link = urljoin(self._base, href.strip())
                if len(link) <= _MAX_LINK_CHARS and re.match("https?://", link):
                    return link
        return ""
