import type { ComponentChildren } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { formatBytes, printable } from "../format";
import type { Job } from "../gen/job/v1/job_pb";
import { href, navigate, setQuery } from "../route";
import { seesOthers } from "../session";
import { commandLine } from "../status";
import { useTask } from "../task";
import { Failure, Loading, Notice } from "../ui/notice";
import { Age, Badge, Elapsed, Progress } from "../ui/state";
import { Feed, type Listing } from "./feed";
import { type Filter, narrows } from "./filter";
import { rowHeight, useWindow } from "./window";
import "./list.css";

/** The live list of the jobs that pass a filter. `children` is shown if there are none at all. */
export function JobTable({ filter, children }: { filter: Filter; children?: ComponentChildren }) {
  const [listing, setListing] = useState<Listing>();
  const feed = useMemo(() => new Feed(filter, setListing), [JSON.stringify(filter)]);
  const error = useTask((signal) => feed.run(signal), [feed]);
  if (error) return <Failure title="Jobs cannot be listed" error={error} />;
  if (!listing) return <Loading />;
  if (listing.rows.length || listing.more) return <Window listing={listing} feed={feed} />;
  if (!narrows(listing.filter)) return <>{children}</>;
  return (
    <Notice title="No job matches">
      <button type="button" onClick={() => setQuery({ q: "", show: "", owner: "", pool: "", group: "", label: "" })}>
        Clear the filters
      </button>
    </Notice>
  );
}

function Window({ listing, feed }: { listing: Listing; feed: Feed }) {
  const { rows, more, filter } = listing;
  const { box, measure, start, end, reach } = useWindow(listing);
  useEffect(() => feed.want(reach + 100), [filter, reach]);
  const members = filter.array !== "";
  return (
    <div ref={box} class="job-list" onScroll={measure}>
      <div style={{ paddingTop: start * rowHeight, paddingBottom: (rows.length - end) * rowHeight }}>
        <table class="table" aria-label={members ? "Members" : "Jobs"} aria-rowcount={more ? -1 : rows.length + 1}>
          <thead>
            <tr aria-rowindex={1}>
              <th class="state">State</th>
              <th>{members ? "Member" : "Job"}</th>
              {!members && <th class="serial number wide-only">No.</th>}
              {!members && seesOthers() && <th class="owner roomy-only">Owner</th>}
              {!members && <th class="pool roomy-only">Pool</th>}
              <th class="memory number roomy-only">Memory</th>
              <th class="memory number roomy-only">Disk</th>
              <th class="time number">Ran for</th>
              <th class="age number wide-only">{members ? "Started" : "Submitted"}</th>
            </tr>
          </thead>
          <tbody>
            {rows.slice(start, end).map(({ job }, i) => (
              <JobRow key={job.id} job={job} position={start + i} />
            ))}
          </tbody>
        </table>
      </div>
      {more && <p class="more muted">Loading more…</p>}
    </div>
  );
}

function JobRow({ job, position }: { job: Job; position: number }) {
  const { request, status } = job;
  const member = job.index !== undefined;
  const link = href(["jobs", job.id]);
  const name = member ? memberName(job) : request?.name;
  const peak = status?.endedAt && status.usage?.peakMemoryBytes;
  // The link serves keyboards and new tabs. This only widens its target to the row.
  const open = (event: MouseEvent) => {
    if (!(event.target as Element).closest("a") && getSelection()?.isCollapsed) navigate(link);
  };
  return (
    <tr aria-rowindex={position + 2} onClick={open}>
      <td>
        <Badge status={status} />
      </td>
      <td>
        <a class="row-link" href={link}>
          {name && <span class="name clip">{printable(name.slice(0, 200))}</span>}
          <code class={name ? "clip muted wide-only" : "clip"}>{briefCommand(job)}</code>
          {status && status.attempt > 1 && <span class="aside wide-only">attempt {status.attempt}</span>}
          {status?.array && <Progress counts={status.array} />}
        </a>
      </td>
      {!member && <td class="number muted wide-only">{String(job.number)}</td>}
      {!member && seesOthers() && <td class="muted roomy-only">{printable(job.owner)}</td>}
      {!member && <td class="muted roomy-only">{request?.pool}</td>}
      <td class="number muted roomy-only">{peak ? formatBytes(peak) : ""}</td>
      <td class="number muted roomy-only">{status?.diskBytes ? formatBytes(status.diskBytes) : ""}</td>
      <td class="number">
        <Elapsed status={status} />
      </td>
      <td class="number muted wide-only">
        <Age time={member ? status?.startedAt : job.createdAt} />
      </td>
    </tr>
  );
}

function memberName({ index, item }: Job): string {
  return item === String(index) ? `#${index}` : `#${index} ${item}`;
}

/** The start of a command line, which may be a megabyte long. */
function briefCommand({ request }: Job): string {
  const args = request?.args.slice(0, 100).map((word) => word.slice(0, 300)) ?? [];
  return commandLine(request && { ...request, program: request.program.slice(0, 300), args }).slice(0, 300);
}
