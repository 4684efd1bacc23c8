import assert from "node:assert/strict";
import { test as unitTest } from "node:test";
import type { Page } from "playwright-core";
import { looksLikeShell, parseDuration, parseRange, parseSize } from "../src/submit/values";
import { button, dashboard, download, inspect, link, rowsBecome, stateBecomes } from "./harness";

const { server, test } = dashboard("[pools.builds]\nslots = 2");

const field = (page: Page, label: string) => page.getByLabel(label, { exact: true });

async function fill(page: Page, values: Record<string, string>): Promise<void> {
  for (const [label, value] of Object.entries(values)) await field(page, label).fill(value);
}

/** Waits for the text that a screen reader gives as this field's error. */
async function problemBecomes(page: Page, label: string, text: RegExp): Promise<void> {
  const note = await field(page, label).and(page.locator("[aria-invalid=true]")).getAttribute("aria-describedby");
  await page.locator(`#${note}`).getByText(text).waitFor();
}

async function shownJob(page: Page) {
  await page.waitForURL(/#\/jobs\/./);
  const { job } = JSON.parse(await server.jobc("status", "--json", page.url().split("/").at(-1) ?? ""));
  return job;
}

test("a job is submitted with its files, shows output while it runs, and is stopped", async (page, open) => {
  await open("");
  await link(page, "New job").click();
  await fill(page, { Command: `./greet.sh 'a b' "" $HOME`, Name: "greeting", Memory: "64m", "Time limit": "1h30m" });
  await field(page, "Pool").selectOption("builds");
  await field(page, "Input files").setInputFiles([
    { name: "greet.sh", mimeType: "text/plain", buffer: Buffer.from("#!/bin/sh\ncat 'my words?'; exec sleep 600\n") },
    { name: "my words?", mimeType: "text/plain", buffer: Buffer.from("hello from a file\n") },
  ]);
  await page.getByText("With no shell, these reach the program exactly as shown.").waitFor();
  await inspect(page, "submit");
  await button(page, "Submit").click();

  const { id, request } = await shownJob(page);
  assert.deepEqual(request.args, ["a b", "", "$HOME"]);
  assert.deepEqual([request.pool, request.limits.memoryBytes, request.timeout], ["builds", "67108864", "5400s"]);
  await page.locator(".panel").getByText("hello from a file").first().waitFor();
  assert.equal(await server.jobc("status", id), "STARTED");
  await stateBecomes(page, "Running");
  await inspect(page, "running");

  await button(page, "Stop").click();
  await button(page.getByRole("dialog"), "Stop").click();
  await stateBecomes(page, "Stopped");
  assert.match(await server.jobc("status", id), /^STOPPED 143/);
  await link(page, "Details").click();
  assert.match(await download(page, "Download as .tar"), /hello from a file/);
});

test("an array waits for another job, and runs in a shell if asked to", async (page, open) => {
  const first = await server.ran("false");
  await open("submit");
  await fill(page, {
    Command: "echo $A | grep b",
    "Array size": "2",
    "Wait for": first.slice(0, 8),
    Variables: "A=b=c",
  });
  await page.getByLabel("Run it in a shell").check();
  await field(page, "Until they").selectOption("end in any way");
  await page.keyboard.press("Control+Enter");
  const { request } = await shownJob(page);
  assert.deepEqual([request.afterAny, request.env], [[first], { A: "b=c" }]);
  await rowsBecome(page, /^Succeeded #1/, /^Succeeded #2/);
});

test("errors are beside their fields, the server's too", async (page, open) => {
  await open("submit");
  await fill(page, { Command: "echo 'open", Memory: "lots", "Time limit": "soon" });
  await button(page, "Submit").click();
  await problemBecomes(page, "Command", /quote is not closed/);
  await problemBecomes(page, "Memory", /such as 512M/);
  await problemBecomes(page, "Time limit", /such as 90s/);
  await page.locator("#command:focus").waitFor();
  await inspect(page, "submit-errors");

  await fill(page, { Command: "true", Memory: "64M", "Time limit": "", CPUs: "1" });
  const refusals: [label: string, value: string, problem: RegExp][] = [
    ["Wait for", "0123456789", /No such job/],
    ["Wait for", "memory", /No such job/],
    ["Array size", "9-1", /runs backward/],
    ["Variables", "JOB_X=1", /starts with JOB_/],
    ["CPUs", "9999", /could never start/],
    ["Memory", "1k", /1 ?MiB/],
  ];
  for (const [label, value, problem] of refusals) {
    await field(page, label).fill(value);
    await button(page, "Submit").click();
    await problemBecomes(page, label, problem);
    await field(page, label).fill("");
  }
});

test("submitting again after a lost answer makes no second job", async (page, open) => {
  await open("submit");
  await fill(page, { Command: "true", Name: "only-once" });
  await field(page, "Input files").setInputFiles({ name: "a", mimeType: "text/plain", buffer: Buffer.from("a") });
  await page.evaluate(`{
    const real = fetch;
    window.fetch = async (url, init) => {
      const response = await real(url, init);
      if (!url.endsWith("/RunJob")) return response;
      window.fetch = real;
      throw new TypeError("the answer was lost");
    };
    undefined;
  }`);
  await button(page, "Submit").click();
  await page.getByText("jobd cannot be reached.").waitFor();
  await button(page, "Submit").click();
  await stateBecomes(page, "Succeeded");
  assert.equal((await server.jobc("list")).match(/only-once/g)?.length, 1);
});

unitTest("values are read as people type them", () => {
  assert.deepEqual(["0", "100", "1.5g", "64 MiB", "2KB/s"].map(parseSize), [0n, 100n, 3n << 29n, 1n << 26n, 2048n]);
  for (const text of ["M", "-1", "0.1", "1e3", "5 megs", "99999999P"]) assert.throws(() => parseSize(text), text);
  assert.deepEqual(["90", "1.5m", "1h 30m", "2D", "5ms"].map(parseDuration), [9e4, 9e4, 54e5, 1728e5, 5]);
  for (const text of ["h", "-1s", "1h30", "x1s", "1.2.3"]) assert.throws(() => parseDuration(text), text);
  assert.deepEqual(["3", "0-9:3", "3, 5"].map(parseRange), ["1-3", "0-9:3", "3,5"]);
  assert.deepEqual(["a | b", "a '|' b", "find -exec a \\;"].map(looksLikeShell), [true, false, false]);
});
