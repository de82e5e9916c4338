"""The live page in headless Chromium. No test may meet a console error, or a request to another host."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from support import ENVIRONMENT, Service, frame, read_csv, until, vibration

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as launched:
        yield launched


@contextmanager
def opened(browser, service, width=1200, **chosen):
    """Yields the page and its errors. A test that provokes failed requests takes those out."""
    errors, urls = [], []
    with browser.new_context(viewport={"width": width, "height": 900}) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
        page.goto(f"{service.url}/#{urlencode(chosen)}")
        yield page, errors
    assert errors == []
    assert [url for url in urls if not url.startswith((f"{service.url}/", "data:"))] == []


def forgive(errors, *causes):
    errors[:] = [
        error for error in errors if not (error.startswith("Failed to load") and any(c in error for c in causes))
    ]


def trace(page, name, chart="signal"):
    found = page.evaluate(
        "([id, name]) => document.getElementById(id).data.find((t) => t.name === name).y", [chart, name]
    )
    return np.array(found, float)


def test_a_sensor_is_broken_switched_and_mended_across_a_restart(browser, tmp_path):
    service = Service("--data", tmp_path)
    command = [sys.executable, "-m", "vsensor", "demo", "--url", service.url, "--browser", "no"]
    demo = subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
    try:
        until(lambda: service.ok("GET", "streams/demo-six-dof")["final"], AssertionError)
        with opened(browser, service, stream="demo-six-dof", channel="dof2") as (page, errors):
            source, legend, chip = map(
                page.locator, ("#source", "#signal .infolayer .legend", "nav [aria-current=true]")
            )

            def press(name):
                page.get_by_role("button", name=name, exact=True).click()

            expect(source).to_have_text("measured")
            press("Cut")
            expect(source).to_have_text("virtual")
            expect(chip).to_contain_text("missing")
            expect(legend).to_contain_text("Virtual")
            expect(page.locator("#signal pattern").first).to_be_attached()  # Hatched, and not only coloured.
            expect(page.locator("#events li", has_text="dof2: ok → missing")).to_be_visible()
            expect(legend).not_to_contain_text("Measured")
            truth, estimate = np.array(
                page.evaluate("['Hidden truth', 'Estimate'].map((n) => signal.data.find((t) => t.name === n).y)")
            )
            assert 0 < np.std(estimate - truth) < 0.5 * truth.std()

            for mode, served in (("measured", "missing"), ("auto", "virtual")):
                page.locator("#mode label", has_text=mode).click()
                expect(source).to_have_text(served)
            for button, health in (("Stuck", "stuck"), ("Gain", "suspect"), ("Mend", "ok"), ("Drift", "suspect")):
                press(button)
                expect(chip).to_contain_text(health)
            expect(legend).to_contain_text("Suspect")
            press("Clipped")
            expect(page.locator("#events li", has_text="→ clipped").first).to_be_attached()
            press("Mend")
            page.locator("#mode label", has_text="virtual").click()
            expect(chip).to_contain_text("disabled")

            service.__exit__()
            expect(page.locator("#link")).to_have_text("Disconnected")
            expect(page.get_by_role("alert")).to_contain_text("what is shown is old")
            service = Service("--data", tmp_path, "--port", service.port)
            expect(page.locator("#link")).to_have_text("Connected")
            expect(page.get_by_role("radio", name="virtual")).to_be_checked()
            page.locator("#mode label", has_text="auto").click()
            expect(source).to_have_text("measured")
            forgive(errors, "net::ERR_")
    finally:
        demo.terminate()
        demo.wait()
        service.__exit__()


@pytest.fixture(scope="module")
def recorded(odd_model, tmp_path_factory):
    """A service with tokens, and 200 s of rows with a spike, which have stopped coming."""
    model, names = odd_model
    data, tokens = vibration(20_000, seed=4), {"VSENSOR_WRITE_TOKEN": "writer", "VSENSOR_READ_TOKEN": "reader"}
    data[777, 0], data[19_000:, 0] = 500, np.nan
    with Service("--models", model, "--data", tmp_path_factory.mktemp("page"), env=tokens) as service:
        service.http.headers["Authorization"] = "Bearer writer"
        for name in ("deck", "unbegun"):
            service.ok("PUT", f"streams/{name}", {"model": model.name, "stale_seconds": 0.1})
        service.ok("POST", "streams/deck/samples", frame(data, 0, names, time=round(time.time() * 1000) - 200_000))
        yield service, names


def give_token(page, token, question):
    expect(page.get_by_role("dialog")).to_contain_text(question)
    page.keyboard.type(token)
    page.keyboard.press("Enter")


def test_names_stay_text_and_a_phone_has_room_for_everything(browser, recorded):
    service, names = recorded
    with opened(browser, service, width=360) as (page, errors):
        give_token(page, "reader", "needs a token")
        for at, name in enumerate(names):
            page.locator("nav a").nth(at).click()
            expect(page.locator("#name")).to_have_text(name)
            expect(page.locator("#spectrum-note")).to_contain_text("<b>g</b>")
            expect(page.locator("#scalogram image")).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator("#events")).to_contain_text(names[0])
        expect(page.locator("#notices")).to_contain_text("Stale: no row has come since")
        expect(page.locator("#demo")).to_be_hidden()
        page.get_by_role("button", name="Open the report").click()
        expect(page.frame_locator("iframe").get_by_role("heading", name=names[0])).to_be_attached()
        page.keyboard.press("Escape")
        assert [frame.locator("img").count() for frame in page.frames] == [0, 0]

        page.locator("nav a").last.click()
        expect(page.locator("#notices")).to_have_text("Stale: no row has come.")
        expect(page.locator("#events li")).to_have_count(0)
        expect(page.locator("#reading")).to_have_text("")
        forgive(errors, "401")


def test_the_keyboard_gives_tokens_zooms_saves_and_switches(browser, recorded):
    service, names = recorded

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    with opened(browser, service, stream="deck", channel=names[0]) as (page, errors):
        give_token(page, "guess", "needs a token")
        give_token(page, "reader", "is wrong")
        expect(page.locator("#range")).to_contain_text("4 s to")
        tab_to("[value=all]")
        page.keyboard.press("Enter")
        expect(page.locator("#signal .infolayer .legend")).to_contain_text("Virtual range")
        assert np.nanmax(trace(page, "Measured range")) == 500
        tab_to("#csv")
        with page.expect_download() as saving:
            page.keyboard.press("Enter")
        saved, stream = read_csv(saving.value.path()), service.ok("GET", "streams/deck")
        assert (len(saved["time"]), saved[names[0]][777]) == (stream["final"], "500.0")
        first, last = (saved["time"][at][:19].replace(":", "") for at in (0, -1))
        assert saving.value.suggested_filename.endswith(f"_{first}Z_{last}Z.csv")

        box = page.locator("#signal .nsewdrag").first.bounding_box()
        page.mouse.move(box["x"] + 0.02 * box["width"], box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.06 * box["width"], box["y"] + 50, steps=3)
        page.mouse.up()
        expect(page.locator("#signal .infolayer .legend")).to_contain_text("Estimate")
        assert np.nanmax(trace(page, "Measured")) == 500

        tab_to("[name=mode]")
        page.keyboard.press("ArrowRight")
        give_token(page, "writer", "needs the write token")
        until(
            lambda: (
                (page.wait_for_timeout(20), service.ok("GET", "streams/deck"))[1]["channels"][0]["mode"] == "virtual"
            )
        )
        forgive(errors, "401", "403")
