// Measures the list with 100,000 jobs: ./task test:web -- test/scale.bench.ts
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:http2";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { dashboard } from "./harness";

const { server, test } = dashboard();

/** Submits the jobs named job-FROM up to job-TO, as fast as jobd takes them. */
async function submit(from: number, to: number): Promise<void> {
  const [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map((name) => readFileSync(join(server.bundle, name)));
  const session = connect(server.url, { ca, cert, key });
  const headers = { ":method": "POST", ":path": "/job.v1.JobService/RunJob", "content-type": "application/json" };
  let next = from;
  const sender = async () => {
    while (next <= to) {
      const body = JSON.stringify({ name: `job-${next++}.`, program: "echo", args: ["hello"] });
      const [response] = await once(session.request(headers).end(body).resume(), "response");
      assert.equal(response[":status"], 200);
    }
  };
  await Promise.all(Array.from({ length: 64 }, sender));
  session.close();
}

const shows = (page: Page, text: string) =>
  page.waitForFunction((text) => document.querySelector("tbody")?.textContent?.includes(text), text, {
    timeout: 120_000,
  });

async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return Math.round(performance.now() - start);
}

async function median(work: (round: number) => Promise<number>): Promise<string> {
  const times = [];
  for (let round = 0; round < 5; round++) times.push(await work(round));
  return `${times.sort((a, b) => a - b)[2]} ms`;
}

/** The times between frames while `work` lasts. `each` is run in the page at every frame. */
async function frames(page: Page, work: () => Promise<unknown>, each = ""): Promise<string> {
  await page.evaluate(`{
    const times = (window.times = []);
    const tick = (now) => { times.push(now); ${each}; if (window.times === times) requestAnimationFrame(tick); };
    requestAnimationFrame(tick);
  }`);
  await work();
  const times = await page.evaluate<number[]>("{ const all = window.times; window.times = null; all }");
  const gaps = times.slice(1).map((time, i) => time - (times[i] ?? 0));
  const at = (share: number) => gaps.toSorted((a, b) => a - b)[Math.floor(share * gaps.length)]?.toFixed(0);
  return `frames ${at(0.5)} ms apart, and ${at(0.99)} ms at the 99th percentile`;
}

async function heap(page: Page): Promise<string> {
  const session = await page.context().newCDPSession(page);
  await session.send("HeapProfiler.collectGarbage");
  return `${((await session.send("Runtime.getHeapUsage")).usedSize / 1e6).toFixed(0)} MB of heap`;
}

test("the list with 100,000 jobs", async (page, open) => {
  await server.jobc("pool", "pause", "default");
  await submit(1, 90_000);

  await open("jobs");
  await shows(page, "job-90000.");
  let took = 0;
  const flood = await frames(page, async () => {
    took = await timed(() => submit(90_001, 100_000).then(() => shows(page, "job-100000.")));
  });
  console.log(`10,000 new jobs in ${took} ms: ${flood}; ${await heap(page)}`);

  console.log(
    "reload:",
    await median(() => timed(() => page.reload().then(() => shows(page, "job-100000.")))),
    await heap(page),
  );
  const search = (text: string) => timed(() => open(`jobs?q=${text}`).then(() => shows(page, text)));
  console.log("search for one of the oldest:", await median((round) => search(`job-${round + 1}.`)));

  await open("jobs");
  await shows(page, "job-100000.");
  const list = "document.querySelector('.job-list')";
  const toTheEnd = await timed(() => frames(page, () => shows(page, "job-1."), `${list}.scrollTop = 1e9`));
  console.log(`every page, by scrolling to the end: ${toTheEnd} ms; ${await heap(page)}`);
  console.log(
    "scrolling through all of them:",
    await frames(page, () => page.waitForTimeout(5000), `${list}.scrollTop -= 200`),
  );
});
