// The four views of a build, with their search and the panel beside them.

import { arenaScene } from "../charts/arena.js";
import { graphScene } from "../charts/graph.js";
import { timelineScene } from "../charts/timeline.js";
import { Viewport } from "../charts/viewport.js";
import { remember } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { engineChip, sortEngines } from "../lib/engines.js";
import { count } from "../lib/format.js";
import { empty, switcher } from "../lib/widgets.js";
import { Focus } from "./focus.js";
import { inspect, searchResults } from "./inspector.js";
import { isRemoved, sourcesPastRemoved } from "./model.js";

const NO_KERNELS = [
  "This model has no kernels",
  "Its outputs are inputs, constants or views of them.",
];

/** `scene` gives nothing where there is nothing to draw, and `absent` then says why. */
const VIEWS = new Map(
  Object.entries({
    graph: {
      title: "Graph",
      absent: [
        "This model was uploaded, not compiled here",
        "The service has its kernels, but not your graph.",
      ],
      scene({ nodes }, focus, withRemoved) {
        const shown = withRemoved ? nodes : nodes.filter((node) => !isRemoved(node));
        const sourcesOf = withRemoved ? (node) => node.sources : sourcesPastRemoved(nodes);
        return shown.length && graphScene("Graph of the nodes by engine", shown, sourcesOf, focus);
      },
    },
    kernels: {
      title: "Kernel graph",
      absent: NO_KERNELS,
      scene: ({ tasks }, focus) =>
        tasks.length && graphScene("Graph of the kernels", tasks, (task) => task.sources, focus),
    },
    timeline: {
      title: "Timeline",
      absent: NO_KERNELS,
      scene: (build, focus) => build.tasks.length && timelineScene(build, focus),
    },
    arena: {
      title: "Arena",
      absent: ["The arena is empty", "No planned tensor passes from one kernel to another."],
      scene: (build, focus) => build.buffers.length && arenaScene(build, focus),
    },
  }),
);

export class Explorer {
  #focus = new Focus();
  #viewports = new Map();
  #stage = h("div.stage");
  #legend = h("div.row.legend");
  #aside = h("aside", { "aria-label": "Details", "aria-live": "polite" });

  /** `overview` shows while nothing is selected. `explain(node)` asks the service about a node. */
  constructor(build, { query, signal, overview, explain }) {
    Object.assign(this, { build, signal, overview, explain });
    this.view = VIEWS.has(query.get("view"))
      ? query.get("view")
      : build.nodes.length
        ? "graph"
        : "kernels";
    const removed = build.nodes.filter(isRemoved).length;
    this.withRemoved = h("input", { type: "checkbox", onchange: () => this.#showView() });
    this.removedLabel = h(
      "label.row.muted",
      this.withRemoved,
      `Show removed nodes (${count(removed)})`,
    );
    this.hasRemoved = removed > 0;
    const search = h("input.end", {
      type: "search",
      placeholder: "Find a name, op or engine",
      "aria-label": "Search the build",
      oninput: () => this.#search(search.value),
      onkeydown: (event) => event.key === "Enter" && this.#step(event.shiftKey ? -1 : 1),
    });
    const choices = [...VIEWS].map(([name, { title }]) => [name, title]);
    const views = switcher("View", choices, this.view, (view) => {
      this.view = view;
      remember({ view });
      this.#showView();
    });
    this.element = h(
      "section.card.explorer",
      { "aria-label": "Views of the build" },
      h("div.row.toolbar", views, this.removedLabel, search),
      h("div.with-aside", this.#stage, this.#aside),
      this.#legend,
    );
    this.#showView();
    const linked = [...build.nodes, ...build.tasks, ...build.buffers, ...build.transfers].find(
      (item) => query.get(item.kind) === item.name,
    );
    if (linked) this.select(linked);
  }

  /** Select from elsewhere on the page. */
  open(item) {
    this.select(item);
    this.element.scrollIntoView({ block: "nearest" });
    this.viewport?.canvas.focus({ preventScroll: true });
  }

  select(item, { reveal = true } = {}) {
    const before = this.#focus.selected;
    this.#focus.select(item);
    remember({ ...(before && { [before.kind]: null }), ...(item && { [item.kind]: item.name }) });
    if (item?.kind === "node" && isRemoved(item) && !this.withRemoved.checked) {
      this.withRemoved.checked = true;
      return this.#showView();
    }
    if (reveal) this.#reveal();
    this.viewport?.redraw();
    this.#showDetails();
  }

  #showView() {
    const { scene, absent } = VIEWS.get(this.view);
    const withRemoved = this.view === "graph" && this.withRemoved.checked;
    const key = `${this.view} ${withRemoved}`;
    if (!this.#viewports.has(key)) {
      const made = scene(this.build, this.#focus, withRemoved);
      const onPick = (item) => this.select(item, { reveal: false });
      const onStep = (by) => this.#step(by);
      this.#viewports.set(
        key,
        made ? new Viewport(made, { signal: this.signal, onPick, onStep }) : null,
      );
    }
    this.viewport = this.#viewports.get(key);
    this.items = this.viewport?.scene.boxes.map((box) => box.item) ?? [];
    this.removedLabel.hidden = this.view !== "graph" || !this.hasRemoved;
    fill(this.#stage, this.viewport?.element ?? empty(...absent));
    const byEngine = Map.groupBy(
      this.items.filter((item) => !item.isPort),
      (item) => item.engine,
    );
    fill(
      this.#legend,
      sortEngines(byEngine.keys()).map((engine) =>
        engineChip(engine, `${engine ?? "removed"} ${count(byEngine.get(engine).length)}`),
      ),
      h(
        "span.muted.small.end",
        "Drag to pan · scroll to zoom · click for details · keys: arrows, + − 0, N, P",
      ),
    );
    this.#reveal();
    this.viewport?.redraw();
    this.#showDetails();
  }

  #reveal() {
    const scene = this.viewport?.scene;
    const box = scene?.boxes.find(({ item }) => this.#focus.isSelected(item));
    if (box) this.viewport.reveal(box, scene.readableWidth);
  }

  #showDetails() {
    const { selected, query } = this.#focus;
    const hadFocus = this.#aside.contains(document.activeElement);
    const context = {
      select: (item) => this.select(item),
      explain: this.explain,
      latency: this.build.latency,
    };
    if (selected) fill(this.#aside, inspect(selected, context));
    else fill(this.#aside, query ? searchResults(this.#matches(), context) : this.overview);
    this.#aside.scrollTop = 0;
    if (hadFocus) this.#aside.querySelector("button")?.focus({ preventScroll: true });
  }

  /** In the graph, a search also finds removed nodes, after the others. */
  #matches() {
    const isWider = this.view === "graph" && this.#focus.query;
    const pool = isWider
      ? this.build.nodes.toSorted((a, b) => isRemoved(a) - isRemoved(b))
      : this.items;
    return pool.filter((item) => this.#focus.matches(item));
  }

  #search(text) {
    this.#focus.query = text.trim().toLowerCase();
    this.select(null);
  }

  #step(by) {
    const matches = this.#matches();
    const at = matches.findIndex((item) => this.#focus.isSelected(item));
    if (matches.length) this.select(matches.at((at < 0 && by < 0 ? -1 : at + by) % matches.length));
  }
}
