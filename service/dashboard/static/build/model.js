// The API's answers about one build, joined into nodes, tasks and buffers that point at one another.

import { bytes } from "../lib/format.js";

const LONG_NAME = 56;

const distinct = (items) => [...new Set(items)];

/** `report` and `graph` are null for an uploaded model, which has no source. */
export function joinBuild({ summary, plan, profile, report, graph }) {
  const nodes = report && graph ? joinNodes(report.assignments, graph, summary) : [];
  const nodeNamed = new Map(nodes.filter((node) => !node.isPort).map((node) => [node.name, node]));
  const tasks = profile.kernels.map((row) =>
    joinTask(row, plan.submodels[row.submodel].tasks[row.task], nodeNamed),
  );
  const buffers = linkTasks(tasks, plan);
  return {
    nodes,
    nodeNamed,
    tasks,
    buffers,
    transfers: profile.transfers.map(transferItem),
    latency: profile.estimated_latency_us,
    submodels: summary.submodels,
    arenas: plan.submodels.map((submodel) => submodel.arena_bytes),
  };
}

/** In an order in which they can run, between the model's inputs and outputs. */
function joinNodes(assignments, graph, summary) {
  const producers = new Map();
  const nodes = [];
  function add(fields, inputs, outputs) {
    const sources = distinct(inputs.map((name) => producers.get(name)).filter(Boolean));
    const node = { kind: "node", ...fields, sources, readers: [], tasks: [] };
    for (const source of sources) source.readers.push(node);
    for (const name of outputs) producers.set(name, node);
    nodes.push(node);
  }
  const port = (op, type) => ({ kind: op, isPort: true, op, name: type.name, type });
  for (const input of summary.inputs) add(port("input", input), [], [input.name]);
  for (const { index, inputs, outputs } of graph.nodes) {
    const row = assignments[index];
    add({ name: row.node, op: row.op, engine: row.engine, row }, inputs, outputs);
  }
  for (const output of summary.outputs) add(port("output", output), [output.name], []);
  return nodes;
}

export const isRemoved = (node) => !node.isPort && node.engine == null;

/** For the graph without its removed nodes: what each node reads through them. */
export function sourcesPastRemoved(nodes) {
  const found = new Map();
  const through = (source) => {
    if (!isRemoved(source)) return [source];
    // A folded node became a constant, so nothing flows through it.
    return source.row.removed_by === "fold_constants" ? [] : found.get(source);
  };
  for (const node of nodes) found.set(node, distinct(node.sources.flatMap(through)));
  return (node) => found.get(node);
}

function joinTask(row, planned, nodeNamed) {
  const task = {
    kind: "kernel",
    name: row.kernel,
    label:
      row.kernel.length > LONG_NAME && row.nodes.length > 1
        ? `${row.nodes[0]} +${row.nodes.length - 1}`
        : row.kernel,
    op: distinct(planned.ops).join("+"),
    engine: row.engine,
    submodel: row.submodel,
    stream: row.stream,
    start: row.start_us,
    duration: row.end_us - row.start_us,
    nodes: row.nodes.map((name) => nodeNamed.get(name)).filter(Boolean),
    buffers: [],
    row,
    planned,
  };
  for (const node of task.nodes) node.tasks.push(task);
  return task;
}

function transferItem({ submodel, bytes: size, start_us, end_us }) {
  const name = submodel == null ? "Outputs from the host" : `Inputs of submodel ${submodel}`;
  return {
    kind: "transfer",
    name,
    label: name,
    op: bytes(size),
    engine: "link",
    start: start_us,
    duration: end_us - start_us,
  };
}

/** Give tasks their `sources` and `after`, and return the buffers that lie in an arena. */
function linkTasks(tasks, plan) {
  const handedOn = new Map();
  const inArenas = [];
  for (const [submodel, own] of Map.groupBy(tasks, (task) => task.submodel)) {
    const buffers = plan.submodels[submodel].buffers.map((view) => ({
      ...view,
      kind: "buffer",
      role: view.kind,
      submodel,
      start: Infinity,
      end: 0,
      writers: [...((view.kind === "input" && handedOn.get(view.name)) || [])],
      readers: [],
    }));
    for (const task of own) {
      const [reads, writes] = [task.planned.reads, task.planned.writes].map((list) =>
        list.map((index) => buffers[index]),
      );
      task.sources = distinct(reads.flatMap((buffer) => buffer.writers));
      task.after = task.planned.after.map((index) => own[index]);
      task.buffers = writes.filter((buffer) => buffer.offset != null);
      for (const buffer of reads) buffer.readers.push(task);
      for (const buffer of writes) {
        buffer.writers.push(task);
        buffer.engine = task.engine;
      }
      for (const buffer of [...reads, ...writes]) {
        buffer.start = Math.min(buffer.start, task.start);
        buffer.end = Math.max(buffer.end, task.start + task.duration);
      }
    }
    for (const buffer of buffers) {
      if (buffer.role === "output") handedOn.set(buffer.name, buffer.writers);
      if (buffer.offset != null && buffer.writers.length) inArenas.push(buffer);
    }
  }
  return inArenas;
}
