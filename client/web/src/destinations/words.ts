import { NotifyOn } from "../gen/job/v1/job_pb";

const occasions: Partial<Record<NotifyOn, string>> = {
  [NotifyOn.FAILURE]: "if it fails",
  [NotifyOn.SUCCESS]: "if it succeeds",
};

/** Where the end of a job or a flow is told, such as "chat, mail (if it fails)", or "" for nowhere. */
export function describeNotify(wish: { notify: string[]; notifyOn: NotifyOn } | undefined): string {
  if (!wish?.notify.length) return "";
  return `${wish.notify.join(", ")} (${occasions[wish.notifyOn] ?? "when it ends"})`;
}
