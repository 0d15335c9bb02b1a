"""The chat page in headless Chromium, against the real server. SKERRY_SCREENSHOTS names a folder for pictures."""

import json
import os
import shutil

import pytest
from serving import THINKING, literal, until

pytestmark = pytest.mark.slow

ANSWER = """# Skerries

A **skerry** is a *small* rocky island: see [the map](https://example.com/map) and `tide_table`.

1. Reefs
   - lie low
   - hide at high tide
2. Stacks

> Too small to live on.

| Name | Height |
|---|---|
| Rockall | 17 m |

```html
<script>document.title = "ran"</script>
```

<img src=x onerror="document.title = 'ran'"> [trap](javascript:alert(1)) ![picture](https://example.com/a.png)"""


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 900, "height": 860})
        page.faults, page.fetched = [], []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("request", lambda request: page.fetched.append(request.url))
        yield page
        assert page.faults == []


def picture(page, name):
    if folder := os.environ.get("SKERRY_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def say(page, text):
    page.fill("#text", text)
    page.press("#text", "Enter")


def test_markdown_and_reasoning(page, serve, tiny):
    server = serve(tiny, "--chat-template", THINKING, "--reasoning-budget", 30, "--seed", 1)
    forced = {"grammar": literal(ANSWER)}
    page.route(
        "**/completions", lambda route: route.continue_(post_data=json.dumps(route.request.post_data_json | forced))
    )
    page.goto(server.url)
    say(page, "What is a <b>skerry</b>?")
    page.wait_for_selector("footer:has-text('tokens/s')")
    page.wait_for_selector("#send")
    answer = page.locator(".assistant")
    shown = {"h2": "Skerries", "strong": "skerry", "em": "small", "ol > li > ul > li": "lie low", "td": "Rockall"}
    for selector, text in (shown | {"pre": '<script>document.title = "ran"</script>'}).items():
        assert answer.locator(selector).first.inner_text() == text
    assert page.locator("main :is(img, script, b)").count() == 0 and page.title() == "Skerry"
    assert all(link.get_attribute("href").startswith("https://") for link in answer.locator("a").all())
    assert all(url.startswith(server.url) for url in page.fetched)
    assert not answer.locator("details div").is_visible()
    picture(page, "light")
    answer.locator("summary").click()
    assert answer.locator("details div").inner_text()
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 760})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    picture(page, "dark")


def test_a_key_streaming_and_the_stop_button(page, serve, tiny):
    server = serve(tiny, "--ignore-eos", "--api-key", "secret", device="reference")
    page.goto(server.url)
    say(page, "Go on.")
    page.wait_for_selector(".fault:has-text('API key')")
    page.fill("#key", "secret")
    page.press("#text", "Enter")
    body = page.locator(".assistant > div").last
    lengths = set()
    until(lambda: lengths.add(len(body.inner_text())) or len(lengths) > 3)
    page.click("#stop")
    page.wait_for_selector("footer:has-text('Stopped')")
    until(lambda: "cancelled_total 1" in server.fetch("/metrics", None, {"X-Api-Key": "secret"}).text)
    with page.expect_request("**/completions") as sent:
        say(page, "More.")
    assert [message["role"] for message in sent.value.post_data_json["messages"]] == ["user", "assistant", "user"]
    page.click("#clear")
    assert page.locator("article").count() == 0
