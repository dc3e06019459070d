"""The pages Compile, Build and API, as a user goes through them."""

import json
import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.samples import adder, chain, linear
from tests.support import graph, node

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>&?#%"


def choose(page, *paths):
    page.locator("input[type=file]").set_input_files(paths)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_build(page, http, request):
    answer = http.post("/compile", json=request).raise_for_status().json()
    page.goto(f"/#/builds/{answer['model_id']}")
    return answer


def details(page):
    return page.get_by_role("complementary", name="Details")


def click_middle(page):
    page.locator("canvas").click()


def painted_colors(page):
    """The opaque colours on the canvas, once it has been drawn."""
    return page.locator("canvas").evaluate("""async (canvas) => {
        for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const opaque = [...new Set(new Uint32Array(data.buffer))].filter((p) => p >>> 24 === 255);
        return opaque.map((p) => `rgb(${p & 255}, ${(p >> 8) & 255}, ${(p >> 16) & 255})`);
    }""")


def legend_color(page, engine):
    chip = page.locator(".legend .chip", has_text=engine)
    return chip.evaluate("(chip) => getComputedStyle(chip, '::before').backgroundColor")


def test_an_onnx_file_is_uploaded_given_its_dimensions_built_and_downloaded(page, http, tmp_path):
    onnx.save(linear()[0], tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin")
    page.goto("/")
    choose(page, tmp_path / "m.onnx")
    expect(page.get_by_role("alert")).to_contain_text("weights.bin")
    choose(page, tmp_path / "weights.bin")
    expect(page.get_by_role("button", name="Compile")).to_be_enabled()
    page.get_by_label("Target").select_option("ascend910a")
    page.get_by_label("Name").fill("renamed")
    page.get_by_label("batch").fill("3")
    page.keyboard.press("Enter")

    expect(page.get_by_role("heading", level=1)).to_have_text("renamed")
    expect(details(page)).to_contain_text("x float32[3, 64]")
    model = http.get(f"/models/{page.url.rpartition('/')[2]}").json()["model"]
    assert model["target"] == "ascend910a"
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes() == http.get(model["url"]).content

    page.get_by_role("link", name="Change options").click()
    expect(page.get_by_label("batch")).to_have_value("3")
    expect(page.get_by_label("Target")).to_have_value("ascend910a")


def test_a_dropped_file_has_its_faults_listed_and_an_open_shape_asked_for(page):
    def drop(request):
        page.locator(".drop").evaluate(
            """(zone, text) => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([text], "GRAPH.JSON"));
                zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
            }""",
            json.dumps(request),
        )

    page.goto("/")
    drop(graph({"x": [2]}, [node(HOSTILE, "Rellu", "x", "y")], "y"))
    expect(page.get_by_role("alert")).to_contain_text(f"{HOSTILE} There is no op 'Rellu'")
    press(page, "Compile")
    expect(page.get_by_role("alert")).to_contain_text("The graph is invalid")

    drop(graph({"x": [None, 4]}, [node("y", "Relu", "x")], "y"))
    page.get_by_label("Shape of x").fill("[5, 4]")
    press(page, "Compile")
    expect(details(page)).to_contain_text("y float32[5, 4]")


def test_names_like_markup_stay_text_in_every_view_and_in_a_shared_link(page, http):
    nodes = [node("", "NonZero", "x", "y") | {"name": HOSTILE}]
    open_build(page, http, graph({"x": [2, 2]}, nodes, "y", name=HOSTILE))
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    expect(page.get_by_role("region", name="Advice")).to_contain_text("NonZero")
    expect(page.get_by_role("region", name="Slowest kernels")).to_contain_text(HOSTILE)
    click_middle(page)
    expect(details(page).get_by_role("heading", level=2)).to_have_text(HOSTILE)
    expect(page.locator(".tooltip")).to_contain_text(HOSTILE)

    shared = page.context.new_page()
    shared.goto(page.url)
    expect(details(shared).get_by_role("heading", level=2)).to_have_text(HOSTILE)
    expect(details(shared)).to_contain_text("depends on the values")
    assert shared.locator("main script, main img").count() == 0
    for name in "Builds", "Farm":
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.get_by_role("link", name=HOSTILE)).to_be_visible()
        assert page.locator("main script, main img").count() == 0


def test_the_views_are_coloured_by_engine_in_both_themes_and_follow_the_keyboard(page):
    page.goto("/")
    press(page, "Try the example")
    press(page, "Compile")
    expect(page.get_by_role("heading", level=1)).to_have_text("example-classifier")
    light = {legend_color(page, engine) for engine in ("aicore", "vector", "aicpu")}
    assert len(light) == 3
    assert light <= set(painted_colors(page))
    press(page, "Dark theme")
    assert light.isdisjoint(painted_colors(page))

    page.keyboard.press("/")
    page.keyboard.type("STEM/conv")
    expect(details(page)).to_contain_text("1 found")
    page.keyboard.press("Enter")
    expect(details(page).get_by_role("heading", level=2)).to_have_text("stem/conv")
    page.get_by_role("searchbox").fill("")
    for view, kind in ("Kernel graph", "kernel"), ("Timeline", "kernel"), ("Arena", "buffer"):
        press(page, view)
        assert legend_color(page, "aicore") in painted_colors(page)
        page.locator("canvas").press("Escape")
        page.keyboard.press("n")
        assert f"{kind}=" in page.url
        before = page.url
        page.keyboard.press("n")
        assert page.url != before

    page.reload()
    expect(page.get_by_role("button", name="Light theme")).to_be_visible()
    expect(details(page)).to_contain_text("Offset")


def test_advice_leads_to_a_faster_build(page, http):
    request = graph({"x": [512, 512]}, [node("y", "MatMul", "x x")], "y")
    slow = open_build(page, http, request | {"options": {"target": "ascend310p3"}})
    expect(page.get_by_role("region", name="Advice")).to_contain_text("MatMul")
    page.get_by_role("button", name="Build with this").first.click()
    expect(page.get_by_role("region", name="Advice")).to_contain_text("Nothing falls back")
    fast = http.get(f"/models/{page.url.rpartition('/')[2]}").json()["model"]
    assert fast["target"] == "ascend310p3"
    assert fast["estimated_latency_us"] < slow["model"]["estimated_latency_us"]


def test_each_gear_can_be_shown(page, http):
    request = graph({"x": ["n"]}, [node("y", "Relu", "x")], "y")
    open_build(page, http, request | {"options": {"gears": [{"n": 2}, {"n": 9}]}})
    expect(details(page)).to_contain_text("y float32[9]")
    page.get_by_label("Gear").select_option(label="n=2")
    expect(details(page)).to_contain_text("y float32[2]")


def test_an_uploaded_model_shows_its_kernels_and_a_deleted_one_says_so(page, http, tolerated):
    answer = http.post("/compile", json=adder()).json()
    content = http.get(answer["model"]["url"]).content
    http.delete(f"/models/{answer['model_id']}").raise_for_status()
    tolerated.append("404")
    page.goto(f"/#/builds/{answer['model_id']}")
    expect(page.get_by_role("alert")).to_contain_text("There is no model")

    uploaded = http.post("/models", content=content).raise_for_status().json()
    page.goto(f"/#/builds/{uploaded['model_id']}")
    click_middle(page)
    expect(details(page)).to_contain_text("Relu, Add")
    press(page, "Graph")
    expect(page.get_by_text("uploaded, not compiled here")).to_be_visible()


def test_the_last_of_5000_nodes_can_be_found_and_is_brought_into_view(page, http):
    open_build(page, http, adder(nodes=chain(5000)))
    page.get_by_role("searchbox").fill("Softmax_4999")
    page.keyboard.press("Enter")
    expect(details(page).get_by_role("heading", level=2)).to_have_text("Softmax_4999")
    assert legend_color(page, "vector") in painted_colors(page)


def test_the_api_page_lists_every_operation_and_links_its_schemas(page, http):
    paths = http.get("/openapi.json").json()["paths"]
    page.goto("/docs")
    operations = page.locator(".entry > summary:has(.chip)")
    expect(operations).to_have_count(sum(map(len, paths.values())))
    page.locator("#compile_model summary").click()
    page.locator("#compile_model").get_by_role("link", name="CompileReport").click()
    expect(page.locator("#schema-CompileReport").get_by_text("assignments")).to_be_visible()


def test_the_graph_route_orders_the_nodes_and_counts_what_a_subgraph_reads(http):
    branch = {"inputs": [], "nodes": [node("z", "Neg", "h")], "outputs": ["z"]}
    nodes = [
        node("y", "If", "c", attrs={"then_branch": branch, "else_branch": branch}),
        node("h", "Clip", "x") | {"inputs": ["x", "", "top"]},
    ]
    request = graph({"x": [2], "c": ("bool", [])}, nodes, "y", {"top": np.float32(1)})
    model_id = http.post("/compile", json=request).raise_for_status().json()["model_id"]
    assert http.get(f"/models/{model_id}/graph").json()["nodes"] == [
        {"index": 1, "inputs": ["x", "top"], "outputs": ["h"]},
        {"index": 0, "inputs": ["c", "h"], "outputs": ["y"]},
    ]


@pytest.mark.parametrize("path", ["/", "/docs", "/static/main.js"])
def test_the_policy_admits_nothing_inline_and_no_other_host(http, path):
    answer = http.get(path)
    policy = answer.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert set(re.findall(r"-src ([^;]+)", policy)) == {"'none'", "'self'"}
    assert http.get(path, headers={"If-None-Match": answer.headers["etag"]}).status_code == 304


def test_only_the_dashboards_files_are_served(http):
    assert http.get("/static/..%2Froutes.py").status_code == 404
