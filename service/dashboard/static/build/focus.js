// What the user has selected and searched for. All the views share it.

export class Focus {
  selected = null;
  query = "";
  #related = new Set();

  /** A node, the kernel that runs it and the buffer that this writes are selected together. */
  select(item) {
    this.selected = item;
    const tasks = item?.kind === "kernel" ? [item] : (item?.tasks ?? item?.writers ?? []);
    const nodes = item?.tasks ? [] : tasks.flatMap((task) => task.nodes);
    const buffers = item?.writers ? [] : tasks.flatMap((task) => task.buffers);
    this.#related = new Set([item, ...tasks, ...nodes, ...buffers]);
  }

  isSelected(item) {
    return this.#related.has(item);
  }

  matches(item) {
    item.searchText ??= [item.name, item.op, item.engine].join("\n").toLowerCase();
    return item.searchText.includes(this.query);
  }

  isDimmed(item) {
    return this.query !== "" && !this.matches(item);
  }
}
