import { Code } from "@connectrpc/connect";
import type { ComponentType } from "preact";
import { hasCode } from "../api";
import { capitalize } from "../format";
import type { Job } from "../gen/job/v1/job_pb";
import { readFilter } from "../list/filter";
import { QueryField, ViewChooser } from "../list/filters";
import { JobTable } from "../list/table";
import { Output } from "../output";
import { href, route, setQuery } from "../route";
import { mayRead, seesOthers } from "../session";
import { attemptStatus, outcome } from "../status";
import { Timeline } from "../timeline";
import { Failure, Loading, Notice } from "../ui/notice";
import { Usage } from "../usage";
import { Details } from "./details";
import { Files } from "./files";
import { useLiveJob } from "./live";
import { Summary } from "./summary";
import "./job.css";

const panels = {
  members: Members,
  output: Output,
  timeline: Timeline,
  usage: Usage,
  files: Files,
  details: Details,
} satisfies Record<string, ComponentType<{ job: Job; attempt: number }>>;

type Tab = keyof typeof panels;

function isTab(name: string | undefined): name is Tab {
  return name !== undefined && Object.hasOwn(panels, name);
}

const arrayTabs: Tab[] = ["members", "output", "files", "details"];
const plainTabs: Tab[] = ["output", "timeline", "usage", "files", "details"];
const privateTabs: Tab[] = ["output", "timeline", "files"];

/** One job: its summary, above the tab that the URL names. */
export function JobPage({ id, tab }: { id: string; tab?: string }) {
  const { job, error, removed } = useLiveJob(id);
  if (hasCode(error, Code.NotFound)) return <Missing removed={removed} />;
  if (error) return <Failure title="This job cannot be shown" error={error} />;
  if (!job) return <Loading />;

  const asked = Number(route.value.query.get("attempt"));
  const attempt = attemptStatus(job, asked) ? asked : 0;
  const isArray = job.status?.array !== undefined;
  const tabs = isArray ? arrayTabs : plainTabs;
  const defaultTab = isArray ? "members" : "output";
  const current = isTab(tab) ? tab : defaultTab;
  const Panel = privateTabs.includes(current) && !mayRead(job) ? Private : panels[current];
  return (
    <>
      <Summary job={job} attempt={attempt} />
      <div class="job-tabs">
        <nav class="tabs" aria-label="Views of this job">
          {tabs.map((name, i) => (
            <a
              key={name}
              href={href(["jobs", id, name], { attempt })}
              aria-current={name === current ? "page" : undefined}
              aria-keyshortcuts={String(i + 1)}
            >
              {capitalize(name)}
            </a>
          ))}
        </nav>
        {job.earlierAttempts.length > 0 && <AttemptChooser job={job} attempt={attempt} />}
      </div>
      <div class="panel card">
        <Panel key={attempt} job={job} attempt={attempt} />
      </div>
    </>
  );
}

function Missing({ removed }: { removed: boolean }) {
  return (
    <Notice title={removed ? "This job has been removed" : "There is no such job"}>
      {!removed && <p>It may have been removed{seesOthers() ? "" : ", or be another user's"}.</p>}
      <a href="#/jobs">See all jobs</a>
    </Notice>
  );
}

function Private() {
  return (
    <Notice title="This job is private">
      <p>Only its owner and admins see its output, timeline and files, as with any job that has secrets.</p>
    </Notice>
  );
}

function AttemptChooser({ job, attempt }: { job: Job; attempt: number }) {
  return (
    <select
      aria-label="Attempt"
      value={attempt === job.status?.attempt ? 0 : attempt}
      onChange={(event) => setQuery({ attempt: Number(event.currentTarget.value) })}
    >
      <option value={0}>Attempt {job.status?.attempt} (latest)</option>
      {job.earlierAttempts.toReversed().map((status) => (
        <option key={status.attempt} value={status.attempt}>
          Attempt {status.attempt}: {outcome(status)[0]}
        </option>
      ))}
    </select>
  );
}

function Members({ job }: { job: Job }) {
  const filter = readFilter(route.value.query, job.id);
  return (
    <>
      <search class="toolbar panel-bar">
        <ViewChooser filter={filter} />
        <QueryField name="q" value={filter.search} label="Search items" shortcut="/" />
      </search>
      <JobTable filter={filter} />
    </>
  );
}
