"""`textsr review` in Chromium: correct, skip, reload, resume, and import the result."""

import shutil
import signal
from contextlib import contextmanager

import pytest
from data.helpers import LR_FONT_SIZE, import_dataset, load_samples, write_pages
from playwright.sync_api import expect, sync_playwright
from support import start_textsr

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = '<img src=x onerror="document.title=1"> &amp; <b>ſ</b>'
TIMEOUT_MS = 120_000

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH, reason="Chromium is not installed")


@pytest.fixture
def page():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM_PATH) as browser:
        expect.set_options(timeout=TIMEOUT_MS)
        yield browser.new_page()


@contextmanager
def run_review(source_path):
    process = start_textsr("review", source_path, "--model", "fast")
    try:
        yield process.stdout.readline().split()[-1]
    finally:
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=TIMEOUT_MS / 1000)[0]
    assert process.returncode == 0, output
    assert "Lines saved: 2." in output


def test_corrections_survive_a_reload_and_a_restart_and_are_imported(tmp_path, page):
    source_path = write_pages(tmp_path / "scans", [2 * LR_FONT_SIZE] * 4, labeled_count=3)
    errors = []
    page.on("pageerror", errors.append)
    statuses, inputs = page.locator("li .status"), page.locator("li input")
    with run_review(source_path) as url:
        page.goto(url)
        expect(inputs.first).to_be_focused()
        page.wait_for_function("() => document.querySelector('li img').naturalWidth > 0")
        page.keyboard.press("ControlOrMeta+A")
        page.keyboard.type(MARKUP)
        page.keyboard.press("Enter")
        page.keyboard.press("Escape")
        accepted_text = inputs.nth(2).input_value()
        page.keyboard.press("Enter")
        expect(statuses).to_have_text(["Saved", "Skipped", "Saved", ""])

        page.reload()
        expect(statuses).to_have_text(["Saved", "Skipped", "Saved", ""])
        expect(inputs.last).to_be_focused()
        expect(inputs.first).to_have_value(MARKUP)
        assert (page.title(), page.locator("b").count()) == ("textsr review", 0)
        open_text = inputs.last.input_value()

    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The line is not saved")
    page.on("dialog", lambda dialog: dialog.accept())
    with run_review(source_path) as url:
        page.goto(url)
        expect(inputs).to_have_value(open_text)  # it fails if there is more than one line
        expect(page.locator("#progress")).to_contain_text("2 lines saved")
    assert errors == []

    samples = load_samples(import_dataset(source_path, images="low"))
    lines = [sample for sample in samples.values() if sample.layout == "line"]
    assert [(line.text, line.group) for line in lines] == [(MARKUP, "3"), (accepted_text, "3")]
