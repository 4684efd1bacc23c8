import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Job, JobState, type ListJobsRequestSchema } from "../gen/job/v1/job_pb";
import { isFinal } from "../status";

/** Which jobs a list shows. */
export interface Filter {
  show: keyof typeof views;
  search: string;
  owner: string;
  pool: string;
  group: string;
  /** KEY=VALUE. */
  label: string;
  /** The array whose members are listed. */
  array: string;
}

export const views = {
  "": { label: "All", states: [] },
  running: { label: "Running", states: [JobState.CREATED, JobState.STARTED, JobState.STOPPING] },
  queued: { label: "Queued", states: [JobState.QUEUED] },
  ended: { label: "Ended", states: [JobState.STOPPED, JobState.FAILED] },
  failed: { label: "Failed", states: [] },
} satisfies Record<string, { label: string; states: JobState[] }>;

/** The filter that a URL's parameters ask for. */
export function readFilter(query: URLSearchParams, array = ""): Filter {
  const get = (name: string) => query.get(name)?.trim() ?? "";
  const show = Object.hasOwn(views, get("show")) ? (get("show") as Filter["show"]) : "";
  return {
    show,
    search: get("q"),
    owner: get("owner"),
    pool: get("pool").toLowerCase(),
    group: get("group").toLowerCase(),
    label: get("label"),
    array,
  };
}

/** Whether a filter leaves out any job. */
export function narrows(filter: Filter): boolean {
  return Boolean(filter.show || filter.search || filter.owner || filter.pool || filter.group || filter.label);
}

function labels({ label }: Filter): Record<string, string> {
  const [key = "", ...value] = label.split("=");
  return label ? { [key]: value.join("=") } : {};
}

export function listRequest(filter: Filter): MessageInitShape<typeof ListJobsRequestSchema> {
  const { show, search, owner, pool, group, array } = filter;
  return {
    states: views[show].states,
    failed: show === "failed",
    search,
    owner,
    pool,
    group,
    array,
    labels: labels(filter),
  };
}

function matchesSearch(job: Job, { search, array }: Filter): boolean {
  const text = search.toLowerCase();
  if (array) return job.item.toLowerCase().includes(text);
  const words = [job.request?.name, job.request?.program, ...(job.request?.args.slice(0, 1000) ?? [])];
  return job.id.startsWith(text) || words.join(" ").slice(0, 1000).toLowerCase().includes(text);
}

/** Whether ListJobs would give this job. WatchJobs has no filter, so its changes are sifted here. */
export function matches(job: Job, filter: Filter): boolean {
  const { status, request } = job;
  const states: JobState[] = views[filter.show].states;
  return (
    (job.index !== undefined) === (filter.array !== "") &&
    (states.length === 0 || states.includes(status?.state ?? JobState.UNSPECIFIED)) &&
    (filter.show !== "failed" || (isFinal(status) && !status?.succeeded)) &&
    (!filter.owner || job.owner === filter.owner) &&
    (!filter.pool || request?.pool === filter.pool) &&
    (!filter.group || request?.group === filter.group) &&
    Object.entries(labels(filter)).every(([key, value]) => request?.labels[key] === value) &&
    (!filter.search || matchesSearch(job, filter))
  );
}
