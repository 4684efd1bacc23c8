import { Code } from "@connectrpc/connect";
import { useState } from "preact/hooks";
import { hasCode, jobs, poll, routeUrl, withReconnect } from "../api";
import { formatBytes, formatTime, printable } from "../format";
import { type Job, type JobFile, JobFile_Kind, type ListJobFilesResponse } from "../gen/job/v1/job_pb";
import { href, route } from "../route";
import { isFinal } from "../status";
import { useTask } from "../task";
import { Icon } from "../ui/icon";
import { Failure, Loading, Notice } from "../ui/notice";
import { nameOf, pathBytes, pathInUrl, splitPath, stepOf } from "./paths";

const directoryLink = (id: string, steps: string[]) => href(["jobs", id, "files"], { path: steps.join("/") });
const downloadLink = (id: string, steps: string[]) => `${routeUrl("jobs", id, "files")}/${pathInUrl(steps)}`;

/** The Files tab, which browses a job's directory. */
export function Files({ job, attempt }: { job: Job; attempt: number }) {
  // An array's directories are its members'.
  const path = job.status?.array ? "" : (route.value.query.get("path") ?? "");
  const steps = splitPath(path);
  return (
    <>
      <div class="toolbar panel-bar">
        <nav class="crumbs mono" aria-label="Path">
          {["$JOB_DIR", ...steps].map((step, i) => (
            <a key={steps.slice(0, i).join("/")} href={directoryLink(job.id, steps.slice(0, i))}>
              {printable(nameOf(step))}
            </a>
          ))}
        </nav>
        {attempt > 0 && attempt !== job.status?.attempt && (
          <span class="muted">Only the latest attempt's are kept.</span>
        )}
        <span class="spacer" />
        {job.status?.startedAt && (
          <a class="button" href={`${downloadLink(job.id, steps)}?format=tar`} download>
            Download as .tar
          </a>
        )}
      </div>
      <Directory key={path} job={job} steps={steps} />
    </>
  );
}

function Directory({ job, steps }: { job: Job; steps: string[] }) {
  const [listing, setListing] = useState<ListJobFilesResponse>();
  const ended = isFinal(job.status);
  const ask = async (signal: AbortSignal) =>
    setListing(await jobs.listJobFiles({ id: job.id, rawPath: pathBytes(steps) }, { signal }));
  const error = useTask(
    (signal) => (ended ? withReconnect(ask, signal) : poll(ask, 2000, signal)),
    [job.status?.state],
  );
  const empty = hasCode(error, Code.NotFound) ? steps.length === 0 : listing?.files.length === 0;
  if (empty) {
    return (
      <Notice title={ended ? "No files" : "No files yet"}>
        <p>What a job writes in its own directory is kept until the job is removed.</p>
      </Notice>
    );
  }
  if (error) return <Failure title="This directory cannot be listed" error={error} />;
  if (!listing) return <Loading />;
  return (
    <div class="file-list">
      <table class="table" aria-label="Files">
        <thead>
          <tr>
            <th>Name</th>
            <th class="size number">Size</th>
            <th class="changed number wide-only">Changed</th>
          </tr>
        </thead>
        <tbody>
          {listing.files.toSorted(directoriesFirst).map((file) => (
            <tr key={stepOf(file)}>
              <td>
                <FileName job={job} steps={[...steps, stepOf(file)]} file={file} />
              </td>
              <td class="number muted">{file.kind === JobFile_Kind.FILE && formatBytes(file.size)}</td>
              <td class="number muted wide-only">{file.modifiedAt && formatTime(file.modifiedAt)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {listing.truncated && <p class="panel-bar muted">There are more than these. The .tar has them all.</p>}
    </div>
  );
}

const byName = new Intl.Collator(undefined, { numeric: true });

function directoriesFirst(a: JobFile, b: JobFile): number {
  const isDirectory = (file: JobFile) => Number(file.kind === JobFile_Kind.DIRECTORY);
  return isDirectory(b) - isDirectory(a) || byName.compare(a.name, b.name);
}

function FileName({ job, steps, file }: { job: Job; steps: string[]; file: JobFile }) {
  const name = <span class="clip mono">{printable(file.name)}</span>;
  switch (file.kind) {
    case JobFile_Kind.DIRECTORY: {
      const link = job.status?.array ? directoryLink(`${job.id}.${file.name}`, []) : directoryLink(job.id, steps);
      return (
        <a class="row-link" href={link}>
          <Icon name="directory" />
          {name}
        </a>
      );
    }
    case JobFile_Kind.FILE:
    case JobFile_Kind.LINK:
      return (
        <a class="row-link" href={downloadLink(job.id, steps)} download>
          <Icon name={file.kind === JobFile_Kind.LINK ? "link" : "file"} />
          {name}
        </a>
      );
    default:
      return (
        <span class="row-link muted" title="A pipe, socket or the like, which cannot be fetched">
          <Icon name="file" />
          {name}
        </span>
      );
  }
}
