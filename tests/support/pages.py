"""What the browser tests share."""

MARKUP = "<img src=x onerror=alert(1)>\"'></a></option></script><b id=injected>{{7*7}}"


def tab_to(page, text):
    """Press Tab until the element that shows this text has the focus."""
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.innerText").startswith(text):
            return
    raise AssertionError(f"the keyboard never reached {text!r}")


def drawn(canvas):
    """What Chart.js shows on this canvas: each series' name, with its shape and its number of dots."""
    series = canvas.evaluate("c => Chart.getChart(c).data.datasets.map(d => [d.label, d.pointStyle, d.data.length])")
    return {name: (shape, count) for name, shape, count in series}


def tile(page, label):
    return page.locator(".tiles > div").filter(has=page.get_by_text(label, exact=True))
