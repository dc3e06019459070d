// The farm, asked again every second while the page can be seen.

import { compileTimesCard, summaryTiles } from "../farm/figures.js";
import { clientsCard, jobsCard } from "../farm/jobs.js";
import { devicesCard, workersCard } from "../farm/processes.js";
import { snapshots } from "../farm/snapshot.js";
import { fill, h, update } from "../lib/dom.js";
import { pageHead, problemPanel } from "../lib/widgets.js";

const PAUSE_MS = 1000;

export async function farmPage({ api, me, signal }) {
  const [outage, refusal, board] = [h("div"), h("div"), h("div.stack")];
  const takeSnapshot = snapshots(api);
  let [asked, shown] = [0, 0];

  function render(farm) {
    update(
      board,
      summaryTiles(farm),
      h("div.columns", devicesCard(farm, me, act), workersCard(farm)),
      jobsCard(farm, me, act),
      h("div.columns", compileTimesCard(farm), clientsCard(farm)),
    );
  }

  async function refresh() {
    const turn = ++asked;
    try {
      const farm = await takeSnapshot();
      if (turn > shown) render(farm);
      shown = Math.max(shown, turn);
      fill(outage);
    } catch (error) {
      const note = h("p.muted", "These are the last figures that arrived. The page keeps trying.");
      update(outage, h("div.stack.tight", problemPanel(error), note));
    }
    board.classList.toggle("stale", outage.hasChildNodes());
  }

  async function act(method, path) {
    fill(refusal);
    await api.request(method, path).catch((error) => fill(refusal, problemPanel(error)));
    await refresh();
  }

  async function poll() {
    if (signal.aborted) return;
    if (!document.hidden) await refresh();
    setTimeout(poll, PAUSE_MS);
  }

  render(await takeSnapshot());
  setTimeout(poll, PAUSE_MS);
  const scope =
    me.role === "admin"
      ? "Jobs, workers and devices, live."
      : "Your jobs, and the farm's workers and devices, live.";
  return [pageHead("Farm", scope), outage, refusal, board];
}
