"""Opens a report's page in the browser, and reads from it."""

import contextlib

from helpers import wait_until

MARKUP = "<img src=x onerror=alert(1)> & <script>$x$"
DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "color_scheme": "dark"}
CUT_OFF = """[...document.querySelectorAll('section, td, .cards b, #version')]
    .filter(e => e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > innerWidth)
    .map(e => e.innerText)"""


@contextlib.contextmanager
def opened(browser, file, **options):
    """A page that must make no request, raise no error and open no dialog."""
    page, problems = browser.new_page(**options), []
    local = (file.as_uri().partition("%")[0], "data:")
    page.on("request", lambda r: r.url.startswith(local) or problems.append(r.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(str(problem)))
    page.goto(file.as_uri())
    yield page
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()
    assert problems == []


def until(page, condition):
    wait_until(lambda: page.evaluate(condition), 30)


def card(page, name):
    return float(page.inner_text(f"#card-{name} b").replace(",", ""))
