import { routeUrl } from "../api";
import { shortId } from "../format";
import type { Job } from "../gen/job/v1/job_pb";

/** Links to the raw bytes of an attempt, or of all of an array's members. */
export function Download({ job, attempt }: { job: Job; attempt: number }) {
  const url = `${routeUrl("jobs", job.id, "output")}?follow=false${attempt ? `&attempt=${attempt}` : ""}`;
  const download = `${shortId(job.id)}${attempt ? `-attempt-${attempt}` : ""}.log`;
  const onClick = async (event: MouseEvent) => {
    event.preventDefault();
    const href = await withoutLostStart(url).catch(() => url);
    Object.assign(document.createElement("a"), { href, download }).click();
  };
  return (
    <a class="button" href={url} download={download} onClick={onClick}>
      Download
    </a>
  );
}

/** A response that lacks its start never ends cleanly, and a browser throws such a download away. */
async function withoutLostStart(url: string): Promise<string> {
  const { headers, body } = await fetch(url);
  await body?.cancel();
  return headers.has("Jobd-Missed-Bytes") ? `${url}&offset=${Number(headers.get("Jobd-Offset"))}` : url;
}
