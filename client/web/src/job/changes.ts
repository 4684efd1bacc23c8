import { join } from "shlex";
import { formatBytes, formatDuration, millis } from "../format";
import type { RunJobRequest } from "../gen/job/v1/job_pb";
import { type Draft, emptyDraft, occasions, type Problems, readDraft } from "../submit/draft";

/** How an edited job, or a retry, differs from the stored one. */
export interface Changes {
  changes: RunJobRequest;
  unset: string[];
}

/** The fields that the form can change beside the command, each with its path in a request. */
const paths = {
  name: "name",
  group: "group",
  priority: "priority",
  retries: "retries",
  cpus: "limits.cpus",
  memory: "limits.memory_bytes",
  timeout: "timeout",
  secrets: "secrets",
  secretFiles: "secret_files",
  notify: "notify",
  notifyOn: "notify_on",
} satisfies Partial<Record<keyof Draft, string>>;

/** The form for a stored request. Its sizes and times are rounded, so only what the user changes may be sent back. */
export function draftOf(request: RunJobRequest): Draft {
  const { cpus, memoryBytes } = request.limits ?? {};
  const timeout = millis(request.timeout);
  return {
    ...emptyDraft,
    command: request.program && join([request.program, ...request.args]),
    name: request.name,
    group: request.group,
    priority: String(request.priority),
    retries: String(request.retries),
    cpus: cpus ? String(cpus) : "",
    memory: memoryBytes ? formatBytes(memoryBytes) : "",
    timeout: timeout ? formatDuration(timeout) : "",
    secrets: request.secrets.join(" "),
    secretFiles: request.secretFiles.join(" "),
    notify: request.notify.join(" "),
    notifyOn: Object.keys(occasions).find((word) => occasions[word] === request.notifyOn) ?? "",
  };
}

/** Finds what differs between two drafts. A field that has been emptied goes back to its default. */
export function readChanges(before: Draft, after: Draft): Changes & { problems: Problems } {
  const fields = Object.keys(paths) as (keyof typeof paths)[];
  const changed = fields.filter((field) => after[field] !== before[field]);
  const commandChanged = after.command !== before.command || after.shell;

  const difference = { ...emptyDraft };
  for (const field of changed) difference[field] = after[field];
  if (commandChanged) {
    difference.command = after.command;
    difference.shell = after.shell;
  }

  const { request, problems } = readDraft(difference);
  if (!commandChanged) delete problems.command;
  return { changes: request, unset: changed.map((field) => paths[field]), problems };
}
