import { signal } from "@preact/signals";
import { jobs, users } from "./api";
import type { GetInfoResponse, Job } from "./gen/job/v1/job_pb";
import { Role, Scope, type User } from "./gen/job/v1/user_pb";

/** Who the user is and which server this is. No page is shown before it is known. */
export const session = signal<{ user?: User; info: GetInfoResponse }>();

export async function refreshSession(signal: AbortSignal): Promise<void> {
  const [{ user }, info] = await Promise.all([users.getSelf({}, { signal }), jobs.getInfo({}, { signal })]);
  session.value = { user, info };
}

export function may(permission: "job:start" | "job:stop" | "pool:manage" | "node:manage"): boolean {
  return session.value?.user?.permissions.includes(permission) ?? false;
}

export function isAdmin(): boolean {
  return session.value?.user?.policy?.role === Role.ADMIN;
}

export function seesOthers(): boolean {
  return session.value?.user?.policy?.scope === Scope.ALL;
}

/** Whether the server says that a runtime cannot do something. One that is not working does not tell. */
export function lacks(runtime: string, capability: "images" | "tracing"): boolean {
  const remote = session.value?.info.remotePools.find((pool) => pool.runtime === runtime);
  if (remote) return !remote.capabilities.includes(capability);
  const found = session.value?.info.runtimes.find(({ name }) => name === runtime);
  return found !== undefined && !found.problem && !found.capabilities.includes(capability);
}

export function isOwner(owner: string): boolean {
  return owner === session.value?.user?.name;
}

export function isOwnerOrAdmin(owner: string): boolean {
  return isAdmin() || isOwner(owner);
}

/** Whether the user may read a job's output, trace, files and inputs. */
export function mayRead(job: Job): boolean {
  return !job.request?.private || isOwnerOrAdmin(job.owner);
}

/** Whether the user may edit, signal or retry a job. */
export function mayChange(job: Job): boolean {
  return may("job:start") && ((isAdmin() && !job.request?.here) || isOwner(job.owner));
}
