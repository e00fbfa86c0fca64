"""Trains CartPole and photographs its report for the manual. It needs chromium and playwright."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import yimpala

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "report.png"

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), sync_playwright() as driver:
    yimpala.view(yimpala.train("CartPole-v1", out="cartpole", steps=250_000), out="report.html")
    browser = driver.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
    )
    page = browser.new_page(viewport={"width": 1200, "height": 860}, color_scheme="dark")
    page.goto(Path("report.html").resolve().as_uri())
    page.screenshot(path=PICTURE)
