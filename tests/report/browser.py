"""Reads a report as its reader does: from what Chromium has drawn."""

import numpy as np
import pytest

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_CHART = """figure => ({
    x: [...figure.querySelectorAll('text.x')].map(t => [+t.getAttribute('x'), t.textContent]),
    y: [...figure.querySelectorAll('text.y')].map(t => [+t.getAttribute('y'), t.textContent]),
    log: figure.textContent.includes('log scale'),
    shapes: [...figure.querySelectorAll('polyline, polygon')].map(shape => [
        shape.tagName,
        shape.parentNode.querySelector('title').textContent.split(': ')[0],
        [...shape.points].map(point => [point.x, point.y]),
    ]),
})"""
_ROWS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim().replace(/\\s+/g, ' ')))"
_NAMES = "rows => rows.map(row => row.cells[0].querySelector('.name')?.textContent)"


class Page:
    """One tab for all tests, since a new one takes longer than most of them."""

    def __init__(self, tab):
        self.tab, self.complaints, self.requests = tab, [], []
        tab.set_default_timeout(10_000)
        tab.on("console", lambda message: self.complaints.append(message.text))
        tab.on("pageerror", lambda error: self.complaints.append(str(error)))
        tab.on("request", lambda request: self.requests.append(request.url))

    def texts(self, selector):
        return self.tab.locator(selector).all_text_contents()

    def rows(self, selector):
        return self.tab.locator(f"#{selector} tr").evaluate_all(_ROWS)

    def table(self, selector):
        """Its cells by the row's name, then the column's."""
        header, *rows = self.rows(selector)
        names = self.tab.locator(f"#{selector} tr").evaluate_all(_NAMES)[1:]
        return {
            name or row[0]: dict(zip(header[1:], row[1:], strict=False))
            for name, row in zip(names, rows, strict=True)
        }

    def figure(self, title):
        return self.tab.locator(
            "figure", has=self.tab.get_by_text(title, exact=True).and_(self.tab.locator("b"))
        )

    def lines(self, title):
        return {run: points for kind, run, points in self._shapes(title) if kind == "polyline"}

    def pieces(self, title, name):
        """Of a line that has gaps."""
        return [points for kind, run, points in self._shapes(title) if (kind, run) == ("polyline", name)]

    def bands(self, title):
        return [points for kind, _, points in self._shapes(title) if kind == "polygon"]

    def _shapes(self, title):
        """Each with its (xs, ys), read off the axes' labels."""
        chart = self.figure(title).evaluate(_CHART)
        for kind, run, points in chart["shapes"]:
            xs, ys = np.transpose(points)
            yield kind, run, (_read_off(xs, chart["x"], False), _read_off(ys, chart["y"], chart["log"]))


def assert_line(line, xs, ys, **tolerance):
    assert line[0] == pytest.approx(xs, abs=max(map(abs, xs)) / 500)
    assert line[1] == pytest.approx(ys, **tolerance or {"abs": max(map(abs, ys)) / 200})


def _read_off(places, ticks, log):
    powers = str.maketrans({"k": "e3", "M": "e6", "B": "e9"})
    at, labels = np.transpose([(place, float(label.translate(powers))) for place, label in ticks])
    values = np.polyval(np.polyfit(at, np.log10(labels) if log else labels, 1), places)
    return list(10**values if log else values)
