"""Sign-in and the pages Kernels and Farm, on a service with tokens. The last test stops it."""

import signal

import pytest
from playwright.sync_api import expect

from tests.samples import X, adder
from tests.servers import Service, npuforge, send_signal, wait_for

TOKEN = "the-operators-token-for-these-tests"
PLUGIN = '''
import numpy as np
from npuforge.plugin import custom_op

@custom_op("Swish2")
def swish(x, *, beta: float = 1.5):
    """<b>Smooth</b> and gated."""
    return x / (1 + np.exp(-beta * x))
'''


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / "plugins").mkdir()
    flags = "--workers", 1, "--plugins", folder / "plugins"
    with Service(folder, *flags, NPUFORGE_TOKEN=TOKEN) as running:
        yield running


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def visit(page, name, token=TOKEN):
    page.goto(f"/#/{name}")
    sign_in(page, token)


def row(page, region, text):
    return (
        page.get_by_role("region", name=region, exact=True).get_by_role("row").filter(has_text=text)
    )


def test_a_token_opens_the_page_that_was_asked_for_as_far_as_its_role_goes(
    page, service, tolerated
):
    made = npuforge("tokens", "create", "guest", "--role", "viewer", "--data-dir", service.data_dir)
    page.goto("/docs")
    expect(page.get_by_role("heading", level=1)).to_have_text("API")

    tolerated.append("401")
    visit(page, "farm", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("The token is unknown")
    sign_in(page, f" {made.stdout.strip()} ")
    expect(page.get_by_role("button", name="Drain 0:0:0")).to_be_disabled()
    expect(page.get_by_role("region", name="Jobs", exact=True)).to_contain_text("No jobs")
    page.reload()
    expect(page.get_by_role("banner")).to_contain_text("guest · viewer")
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_a_new_op_is_found_after_a_refresh_and_a_broken_plugin_is_named(page, service):
    visit(page, "kernels")
    page.get_by_role("searchbox").fill("swish2")
    expect(page.get_by_text("No op matches")).to_be_visible()
    generation = service.http().get("/ops").json()["generation"]
    (service.folder / "plugins" / "swish.py").write_text(PLUGIN)
    (service.folder / "plugins" / "broken.py").write_text("def (")
    page.get_by_role("button", name="Refresh").click()

    change = page.locator(".notice")
    expect(change).to_contain_text("addedSwish2")
    expect(change).to_contain_text("broken.py, line 1")
    expect(page.get_by_text(f"Generation {generation + 1}", exact=True)).to_be_visible()
    page.get_by_role("searchbox").fill("")
    page.get_by_label("engine", exact=True).select_option("custom")
    page.locator("tbody tr").click()
    details = page.get_by_role("complementary")
    for text in "<b>Smooth</b> and gated.", "beta: float = 1.5", "in service":
        expect(details).to_contain_text(text)


def test_jobs_are_watched_and_cancelled_on_both_pages(page, service):
    http, client = service.http(), service.client()
    visit(page, "compile")
    page.get_by_role("button", name="Try the example").click()
    expect(page.get_by_label("batch")).to_be_visible()
    [worker] = wait_for(lambda: [w for w in client.workers() if w["state"] == "idle"])
    send_signal(worker["pid"], signal.SIGSTOP)
    try:
        kept, dropped = (client.submit(adder()).id[:12] for _ in range(2))
        page.get_by_role("button", name="Compile").click()
        expect(page.get_by_role("status")).to_have_text("queued")
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_role("status")).to_have_text("The compile was cancelled.")

        page.get_by_role("link", name="Farm").click()
        expect(row(page, "Jobs", kept)).to_contain_text("running")
        expect(row(page, "Jobs", dropped)).to_contain_text("queued")
        expect(row(page, "Jobs by client", "admin").get_by_role("cell").nth(2)).to_have_text("1")
        page.get_by_role("button", name=f"Cancel job {dropped}").click()
        expect(row(page, "Jobs", dropped)).to_contain_text("cancelled")
    finally:
        send_signal(worker["pid"], signal.SIGCONT)
    assert len(http.get("/jobs?state=cancelled").json()["jobs"]) == 2

    row(page, "Jobs", kept).get_by_role("link").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    model_id = page.url.rpartition("/")[2]
    assert download.value.path().read_bytes() == http.get(f"/models/{model_id}/file").content


def test_a_device_is_drained_by_keyboard_and_a_lost_service_is_told(page, service, tolerated):
    client = service.client()
    request = adder(logic_device_id="0:0:0", redundant_logic_device_id="0:0:1")
    client.compile(request)
    client.compile(request).run({"x": X})
    hits = service.metric("npuforge_cache_hits_total")
    requests = hits + service.metric("npuforge_compiles_total")
    visit(page, "farm")
    expect(page.locator(".tile", has_text="hit rate")).to_contain_text(f"{hits / requests:.0%}")
    primary = row(page, "Devices", "0:0:0").first
    expect(primary).to_contain_text("standby 0:0:1")

    page.get_by_role("button", name="Drain 0:0:0").press("Enter")
    expect(primary).to_contain_text("draining")
    assert client.devices()[0]["state"] == "draining"
    page.keyboard.press("Enter")
    expect(primary).to_contain_text("ready")

    tolerated.append("net::ERR_")
    service.kill()
    expect(page.get_by_role("alert")).to_contain_text("The service does not answer")
