"""Opens a report in Chromium, and prints what a reader sees. Runs in Playwright's environment.

Arguments: the browser, the page, then texts to filter by. Screenshots go beside the page.
"""

import json
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

ROWS = """() => [...document.querySelectorAll(".row")]
    .filter((row) => getComputedStyle(row).display !== "none")
    .map((row) => row.querySelector(".id").textContent)"""
COLOURS = """() => ["backgroundColor", "color"]
    .map((key) => getComputedStyle(document.body)[key].match(/\\d+/g).map(Number))"""
TAGS = "() => [...new Set([...document.querySelectorAll('main *')].map((e) => e.localName))]"
GROUPS = """() => [...document.querySelectorAll("section")].map((section) => [
    section.querySelector("hgroup").innerText,
    [...section.querySelectorAll(".id")].map((id) => id.textContent),
])"""
RIGHT_EDGE = """() => Math.max(...[...document.querySelectorAll("nav *, h2, details[open] *")]
    .map((element) => element.getBoundingClientRect().right))"""
BARS = """() => [...document.querySelectorAll("details[open] path")].map((path) => {
    const box = path.getBBox();
    return [path.getAttribute("class"), Math.floor(box.x), Math.floor(box.x + box.width)];
})"""


def main(chromium, file, *filters):
    seen = {"requests": [], "errors": [], "colours": {}, "filtered": {}}
    with sync_playwright() as playwright:
        # The browser's own background traffic resolves nowhere.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        page.on("request", lambda request: seen["requests"].append(request.url))
        page.on("console", lambda message: seen["errors"].append(message.text))
        page.on("pageerror", lambda error: seen["errors"].append(str(error)))
        page.goto(Path(file).as_uri())
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(file).with_suffix(f".{scheme}.png"))
            seen["colours"][scheme] = page.evaluate(COLOURS)
        seen |= {"rows": page.evaluate(ROWS), "tags": page.evaluate(TAGS), "title": page.title()}
        seen |= {"text": page.inner_text("body"), "bars": page.evaluate(BARS)}
        seen["groups"] = page.evaluate(GROUPS)
        page.set_viewport_size({"width": 360, "height": 900})
        page.screenshot(path=Path(file).with_suffix(".narrow.png"))
        seen["narrow"] = page.evaluate(RIGHT_EDGE)
        for text in (*filters, ""):
            page.fill("[type=search]", text)
            seen["filtered"][text] = page.evaluate(ROWS)
        page.locator("[type=checkbox]").first.uncheck()
        seen |= {"unticked": page.evaluate(ROWS), "count": page.inner_text("output")}
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
