// The farm at one moment, gathered from the API.

const RECENT_JOBS = 200;
const UNFINISHED_JOBS = 1000;

/** Gives a function that takes a snapshot. Models never change, so each is asked for once. */
export function snapshots(api) {
  const summaries = new Map();

  async function loadedModels(devices) {
    const ids = [...new Set(devices.flatMap((device) => device.models))];
    for (const id of ids.filter((id) => !summaries.has(id))) {
      // It may have been deleted since the device loaded it.
      const record = await api.get(`models/${id}`).catch(() => null);
      if (record) summaries.set(id, { id, ...record.model });
    }
    return new Map(ids.filter((id) => summaries.has(id)).map((id) => [id, summaries.get(id)]));
  }

  async function allJobs(metric) {
    const lists = [await api.get("jobs", { limit: RECENT_JOBS })];
    // Only a long list can hide an unfinished job.
    if (lists[0].jobs.length === RECENT_JOBS) {
      for (const state of ["queued", "running"]) {
        if (metric(`jobs{state="${state}"}`))
          lists.push(await api.get("jobs", { state, limit: UNFINISHED_JOBS }));
      }
    }
    return [...new Map(lists.flatMap(({ jobs }) => jobs).map((job) => [job.job_id, job])).values()];
  }

  return async () => {
    const [{ workers }, { devices }, { models }, metric] = await Promise.all([
      api.get("workers"),
      api.get("devices"),
      api.get("models", { limit: RECENT_JOBS }),
      api.request("GET", "metrics").then(readMetrics),
    ]);
    const names = new Map(models.map((model) => [model.model_id, model.name]));
    return {
      workers,
      devices,
      metric,
      names,
      jobs: await allJobs(metric),
      loaded: await loadedModels(devices),
    };
  };
}

async function readMetrics(response) {
  const samples = (await response.text()).matchAll(/^npuforge_(.+) (\S+)$/gm);
  const values = new Map([...samples].map(([, name, value]) => [name, Number(value)]));
  return (name) => values.get(name) ?? 0;
}
