"""From a click on STOP in Chromium to the first safe write on the heater's wire.

Every console is a real page of one headless Chromium, drawing its plots, on the site's own cores.
The time runs from the browser's stamp on the release of the mouse button.
"""

import random
import time
from statistics import median

from benchmarks.disk import folder_on_disk
from benchmarks.rows import Row, percentile
from tests.console.browsing import DESKTOP, a_console, chromium, shows, stop_button
from tests.harness.mishaps import OFF, patient_bench, written
from tests.harness.waiting import boottime, until

CLICKS, CONSOLES = 100, 20
#: Seconds between a console's redraws.
REDRAW = 0.25
STAMP = """addEventListener("pointerup", (event) => {
    window.clicked = (Date.now() - (performance.now() - event.timeStamp)) / 1000;
}, true)"""


def open_console(browser, url):
    page = browser.new_page(**DESKTOP)
    page.goto(url)
    shows(page, "RUNNING")
    page.locator("canvas").first.wait_for()
    return page


def time_click(site, lab, page, pause):
    """Switches the heater on, and returns the milliseconds that a click takes to switch it off."""
    with lab.lease("heater"):
        lab.write("heater.enabled", True)
        shows(page, "RUNNING")
        page.mouse.down()
        time.sleep(pause)
        assert site.heater.coil[0], "the heater went off before the click"
        site.heater_wire.requests.clear()
        page.mouse.up()
        first = until(lambda: site.heater_wire.writes)[0]
    assert written(site)[0] == OFF
    shows(page, "STOPPED")
    site.reset()
    # Date.now() drops the fraction of a millisecond, which can only add to the figure.
    clicked = page.evaluate("window.clicked") + boottime() - time.time()
    return 1000 * (first.time - clicked)


def measure():
    chance = random.Random(0)  # clicks must fall anywhere between redraws
    port, console = a_console()
    url = f"http://127.0.0.1:{port}/"
    with folder_on_disk() as folder, patient_bench(folder, console) as site, chromium() as browser:
        lab, pages = site.client(), [page := open_console(browser, url)]
        page.evaluate(STAMP)
        stop_button(page).hover()
        for consoles, which in ((1, "1 console"), (CONSOLES, f"{CONSOLES} consoles")):
            pages += [open_console(browser, url) for _ in range(consoles - len(pages))]
            ms = [time_click(site, lab, page, chance.uniform(0, REDRAW)) for _ in range(CLICKS)]
            for one in pages:
                shows(one, "RUNNING")
            work = f"Click to first safe write, {which}"
            yield Row(f"{work}, median", median(ms), "ms", 50)
            yield Row(f"{work}, p99 of {CLICKS}", percentile(ms, 99), "ms", 50)
