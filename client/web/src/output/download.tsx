import { jobs, routeUrl } from "../api";
import { shortId } from "../format";
import type { Job } from "../gen/job/v1/job_pb";

/** Links to the raw bytes of an attempt, or of all of an array's members. */
export function Download({ job, attempt }: { job: Job; attempt: number }) {
  const url = `${routeUrl("jobs", job.id, "output")}?follow=false${attempt ? `&attempt=${attempt}` : ""}`;
  const download = `${shortId(job.id)}${attempt ? `-attempt-${attempt}` : ""}.log`;
  const onClick = async (event: MouseEvent) => {
    event.preventDefault();
    const offset = await lostAtStart(job.id, attempt).catch(() => 0n);
    const href = offset ? `${url}&offset=${offset}` : url;
    Object.assign(document.createElement("a"), { href, download }).click();
  };
  return (
    <a class="button" href={url} download={download} onClick={onClick}>
      Download
    </a>
  );
}

/** A response that lacks its start never ends cleanly, and a browser throws such a download away. */
async function lostAtStart(id: string, attempt: number): Promise<bigint> {
  const probe = new AbortController();
  try {
    for await (const message of jobs.streamJobOutput({ id, attempt, noFollow: true }, { signal: probe.signal })) {
      if (message.gap || message.output.length > 0) return message.gap?.bytes ?? 0n;
    }
    return 0n;
  } finally {
    probe.abort();
  }
}
