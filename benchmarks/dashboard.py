"""How smoothly the Build page draws a large graph, in headless Chromium with no GPU.

python -m benchmarks.dashboard [NODES]
"""

import argparse
import random
import statistics
import tempfile
import time

from playwright.sync_api import sync_playwright

from tests.dashboard.chromium import launch
from tests.servers import Service

# Each frame zooms by a step, from the whole picture to a close-up and back.
ZOOM_THROUGH = """async (canvas) => {
    const { x, y, width, height } = canvas.getBoundingClientRect();
    const at = { clientX: x + width / 2, clientY: y + height / 2 };
    const stamps = [];
    for (let frame = 0; frame < 120; frame++) {
        canvas.dispatchEvent(new WheelEvent("wheel", { ...at, deltaY: frame < 60 ? -20 : 20 }));
        await new Promise(requestAnimationFrame);
        stamps.push(performance.now());
    }
    return stamps.slice(1).map((stamp, index) => stamp - stamps[index]);
}"""


def branching_graph(size):
    draw, tensors, nodes = random.Random(0), ["x"], []
    for index in range(size):
        op = draw.choice(["Add", "MatMul", "MatMul", "Mul", "Relu", "Softmax"])
        second = [] if op in ("Relu", "Softmax") else [draw.choice(tensors[-8:])]
        first = tensors[-1] if draw.random() < 0.6 else draw.choice(tensors[-6:])
        nodes.append({"op": op, "inputs": [first, *second], "outputs": [f"t{index}"]})
        tensors.append(f"t{index}")
    read = {name for node in nodes for name in node["inputs"]}
    return {
        "inputs": [{"name": "x", "dtype": "float16", "shape": [128, 128]}],
        "nodes": nodes,
        "outputs": [name for name in tensors if name not in read],
    }


def main(size):
    with tempfile.TemporaryDirectory() as folder, Service(folder) as service:
        model = service.client().compile(branching_graph(size))
        with sync_playwright() as playwright:
            browser = launch(playwright)
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            started = time.perf_counter()
            page.goto(f"{service.url}/#/builds/{model.id}")
            page.locator("canvas").wait_for()
            print(f"{size:,} nodes: the page opens in {time.perf_counter() - started:.2f} s")
            page.locator(".loading").first.wait_for(state="detached")
            for view in "Graph", "Kernel graph", "Timeline", "Arena":
                page.get_by_role("button", name=view, exact=True).click()
                frames = page.locator("canvas").evaluate(ZOOM_THROUGH)
                median, slow = statistics.median(frames), statistics.quantiles(frames, n=20)[-1]
                print(f"{view:13} median frame {median:5.1f} ms, 95th percentile {slow:5.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="?", default=5000)
    main(parser.parse_args().nodes)
