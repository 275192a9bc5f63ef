import time

from playwright.sync_api import expect

from bouts.plotting.style import RESERVED_LABEL_COLORS
from tests.live.harness import TOKEN, make_fall_pushes

PHONE_VIEWPORT = {"width": 390, "height": 800}


def test_dashboard_shows_a_fall_and_records_its_verdict(start_service, browser):
    service, name, errors = start_service(), "<img src=x onerror=alert(1)>", []
    page = browser.new_page(viewport=PHONE_VIEWPORT)
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(service.url)
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Open").click()
    expect(page.locator("h1")).to_have_text("No open alerts")
    service.push(make_fall_pushes(name))
    expect(page.locator("#open")).to_contain_text(f"{name} may have fallen")
    expect(page.locator("#open svg.signal")).to_be_visible()
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    page.get_by_role("button", name="False alarm").click()
    expect(page.locator("h1")).to_have_text("No open alerts")
    assert service.get("alerts")[0]["verdict"] == "false alarm"
    service.kill()
    expect(page.locator("h1")).to_contain_text("cannot be reached")
    assert not errors
    page.close()


def test_dashboard_shows_the_current_activity(start_service, browser, model_path, held_out_samples):
    service = start_service(model=model_path)
    body = held_out_samples["x", "y", "z"].to_dict(as_series=False)
    service.post(
        "samples",
        body | {"subject": "a", "time": (held_out_samples["time"] + time.time()).to_list()},
    )
    page = browser.new_page(viewport=PHONE_VIEWPORT)
    page.goto(f"{service.url}/#token={TOKEN}")
    expect(page.locator("#subjects")).to_contain_text(f"a: {service.get('subjects')[0]['label']}")
    assert page.locator("svg.day rect").count() > 1
    assert TOKEN not in page.url
    page.close()


def test_dashboard_draws_reserved_labels_in_grey_and_lists_their_subjects_first(
    start_service, browser, model_path
):
    service, now_s = start_service(model=model_path), time.time()
    page = browser.new_page(viewport=PHONE_VIEWPORT)
    subject = {"since": now_s, "seen_at": now_s, "is_silent": False, "muted_until": None}
    subjects = [subject | {"subject": "a", "label": "walking"}]
    subjects.append(subject | {"subject": "b", "label": "not_worn"})
    day = [{"start": now_s - 60, "end": now_s, "label": label} for label in RESERVED_LABEL_COLORS]
    page.route("**/v1/subjects?*", lambda route: route.fulfill(json=subjects))
    page.route("**/v1/bouts?*", lambda route: route.fulfill(json=day))
    page.goto(f"{service.url}/#token={TOKEN}")
    expect(page.locator("#subjects article").first).to_contain_text("b: not worn, since")
    fills = [bar.get_attribute("fill") for bar in page.locator("svg.day rect").all()]
    assert fills == [*RESERVED_LABEL_COLORS.values()] * 2
    expect(page.locator("#legend")).to_contain_text("unknown behaviour")
    page.close()
