import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcWebTransport } from "@connectrpc/connect-web";
import { signal } from "@preact/signals";
import { sentence } from "./format";
import { FleetService } from "./gen/job/v1/fleet_pb";
import { FlowService } from "./gen/job/v1/flow_pb";
import { GroupService } from "./gen/job/v1/group_pb";
import { JobService } from "./gen/job/v1/job_pb";
import { LedgerService } from "./gen/job/v1/ledger_pb";
import { NodeService } from "./gen/job/v1/node_pb";
import { NotificationService } from "./gen/job/v1/notification_pb";
import { PoolService } from "./gen/job/v1/pool_pb";
import { ScheduleService } from "./gen/job/v1/schedule_pb";
import { SecretService } from "./gen/job/v1/secret_pb";
import { UserService } from "./gen/job/v1/user_pb";

// Behind `jobc dashboard` the page's path is a secret that every request must carry.
const base = new URL(".", location.href).href;

/** Where other people reach this page. It never holds the secret, and is empty if jobd is reached by its socket. */
export const publicAddress = signal(base);

/** False from when a call finds jobd out of reach until one gets an answer. */
export const connected = signal(true);

/** Counts the calls that were refused, which is a sign that the user's entry has changed. */
export const refusals = signal(0);

const transport = createGrpcWebTransport({
  baseUrl: base,
  async fetch(input, init) {
    const response = await fetch(input, init);
    const address = response.headers.get("Jobd-Address");
    if (address) publicAddress.value = address === "none" ? "" : `${address}/`;
    if (response.ok) connected.value = true;
    return response;
  },
});

export const jobs = createClient(JobService, transport);
export const fleets = createClient(FleetService, transport);
export const flows = createClient(FlowService, transport);
export const groups = createClient(GroupService, transport);
export const ledger = createClient(LedgerService, transport);
export const nodes = createClient(NodeService, transport);
export const notifications = createClient(NotificationService, transport);
export const pools = createClient(PoolService, transport);
export const schedules = createClient(ScheduleService, transport);
export const secrets = createClient(SecretService, transport);
export const users = createClient(UserService, transport);

/** The relative URL of a plain route, such as `routeUrl("jobs", id, "output")`. */
export function routeUrl(...steps: string[]): string {
  return ["v1", ...steps].map(encodeURIComponent).join("/");
}

/** Whether an error is an RPC's, with one of these codes. */
export function hasCode(error: unknown, ...codes: Code[]): boolean {
  return error instanceof ConnectError && codes.includes(error.code);
}

/** Whether the connection failed. jobd itself never answers `unknown`: that is a failed fetch or a cut stream. */
export function isOutage(error: unknown): boolean {
  // connect-web gives a stream that was cut short no code of its own, so only its message tells.
  const cut =
    error instanceof ConnectError &&
    /premature eof|incomplete envelope|missing (trailer|status)/.test(error.rawMessage);
  return cut || hasCode(error, Code.Unavailable, Code.Unknown, Code.Canceled);
}

/** An error as a sentence for the user. */
export function errorText(error: unknown): string {
  if (isOutage(error)) return "jobd cannot be reached.";
  return sentence(ConnectError.from(error).rawMessage.replace(/^invalid job: /, ""));
}

/** Resolves after a time, or sooner if the signal aborts. */
export function sleep(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal.addEventListener("abort", end);
  });
}

const firstPauseMs = 250;
const maxPauseMs = 3000;

async function untilVisible(signal: AbortSignal): Promise<void> {
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));
  }
  signal.throwIfAborted();
}

/**
 * Runs `work` until it returns, again after each outage. While the tab is hidden the work is aborted,
 * since over HTTP/1.1 all tabs share six connections. It rejects on any other error, and once `signal` aborts.
 */
export async function withReconnect<T>(work: (signal: AbortSignal) => Promise<T>, signal: AbortSignal): Promise<T> {
  let pause = firstPauseMs;
  for (;;) {
    await untilVisible(signal);
    const connection = new AbortController();
    const end = () => connection.abort();
    signal.addEventListener("abort", end, { signal: connection.signal });
    document.addEventListener("visibilitychange", end, { signal: connection.signal });
    try {
      const result = await work(connection.signal);
      signal.throwIfAborted();
      return result;
    } catch (error) {
      if (connection.signal.aborted) continue;
      if (hasCode(error, Code.PermissionDenied, Code.Unauthenticated)) refusals.value++;
      if (!isOutage(error)) throw error;
    } finally {
      end();
    }
    pause = connected.peek() ? firstPauseMs : Math.min(pause * 2, maxPauseMs);
    connected.value = false;
    await sleep(pause, signal);
  }
}

/**
 * Follows a stream to its end, as `withReconnect` does. `open` is called for each connection, and must ask for
 * what comes after the last message that `take` got. The stream is not read while `take`'s promise is pending.
 */
export function follow<T>(
  open: (signal: AbortSignal) => AsyncIterable<T>,
  take: (message: T) => void | Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  return withReconnect(async (connection) => {
    for await (const message of open(connection)) {
      connection.throwIfAborted();
      await take(message);
    }
  }, signal);
}

/** Runs `work` as `withReconnect` does, and again after each pause, until `signal` aborts. */
export async function poll(
  work: (signal: AbortSignal) => Promise<void>,
  ms: number,
  signal: AbortSignal,
): Promise<never> {
  for (;;) {
    await withReconnect(work, signal);
    await sleep(ms, signal);
  }
}
