import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import { button, dashboard, eventually, gate, inspect, link, rowsBecome, stateBecomes } from "./harness";

const { server, test } = dashboard("[pools.builds]\nslots = 2\ncpus = 2\nmemory = '4G'");

const scrollTo = (page: Page, top: number) => page.$eval(".job-list", (box, top) => box.scrollTo({ top }), top);

test("the list is live, and its filters apply to changes too", async (page, open) => {
  await open("");
  await page.getByText("No jobs yet").waitFor();
  await inspect(page, "empty");

  await server.ran("--name", "lint", "--label", "team=web", "echo", "all good");
  const build = await server.jobc("start", "--name", "build", "--pool", "builds", "sh", "-c", `${gate}exit 2`);
  await server.jobc("start", "--name", "deploy", "--after", build, "true");
  await server.ran("--name", "render", "--array", "1-5", "test", "{index}", "!=", "3");
  await rowsBecome(page, /^Failed render .* 5\/5/, /^Queued deploy/, /^Running build/, /^Succeeded lint/);
  await inspect(page, "list");

  await button(page, "Failed").click();
  await rowsBecome(page, /render/);
  await server.open(build);
  await rowsBecome(page, /render/, /^Skipped deploy/, /^Exit 2 build/);
  await page.getByRole("button", { name: /^builds/ }).click();
  await rowsBecome(page, /build/);
  await page.reload();
  await rowsBecome(page, /build/);
  await server.jobc("rm", build);
  await button(page, "Clear the filters").click();

  await page.keyboard.press("/");
  await page.keyboard.type("ALL g");
  await rowsBecome(page, /lint/);
  await server.ran("echo", "no match");
  await server.ran("echo", "all", "gone");
  await rowsBecome(page, /all gone/, /lint/);
  await page.getByLabel("label=value").fill("team=web");
  await rowsBecome(page, /lint/);
  assert.match(page.url(), /#\/jobs\?q=ALL\+g&label=team%3Dweb$/);
});

test("it can be worked by keys", async (page, open) => {
  await server.ran("--name", "keyed-older", "true");
  await server.ran("--name", "keyed-newer", "true");
  await open("jobs?q=keyed");
  await rowsBecome(page, /newer/, /older/);
  for (const key of ["j", "j", "k", "j", "Enter"]) await page.keyboard.press(key);
  await page.getByRole("heading", { name: "keyed-older" }).waitFor();
  await page.keyboard.press("l");
  await rowsBecome(page, /newer/, /older/);
  await page.keyboard.press("?");
  await page.getByRole("dialog", { name: "Keys" }).waitFor();
  await inspect(page, "keys");
  await page.keyboard.press("Escape");
  await page.keyboard.press("t");
  await page.reload();
  await button(page, "Use the light theme").click();
  await page.locator("html[data-theme=light]").waitFor();
});

test("an admin pauses and resizes a pool", async (page, open) => {
  await open("pools");
  const pool = page.getByRole("region", { name: "builds" });
  await button(pool, "Pause").click();
  await pool.getByText("Paused").waitFor();
  const id = await server.jobc("start", "--pool", "builds", "true");
  await link(pool, "1 queued").waitFor();
  await inspect(page, "pools");
  await button(pool, "Resize").click();
  await page.getByLabel("Slots").fill("7");
  await page.keyboard.press("Enter");
  await pool.getByText("0 of 7").waitFor();
  await button(pool, "Resume").click();
  await server.jobc("wait", id);
});

test("a long list is read as it is scrolled, and only what is in view is drawn", async (page, open) => {
  const id = await server.jobc("start", "--array", "1-2500", "--delay", "1h", "true");
  await open(`jobs/${id}?show=queued`);
  const last = page.getByText("#2500", { exact: true });
  await page.getByText("#1", { exact: true }).waitFor();
  await eventually(async () => {
    await scrollTo(page, 1e9);
    assert.ok(await last.isVisible());
  });
  assert.equal(await page.getByRole("table").getAttribute("aria-rowcount"), "2501");
  assert.ok((await page.getByRole("row").count()) < 60);

  // A row that leaves above does not move those in view.
  await scrollTo(page, 36 * 1000);
  const seen = page.getByText("#1005", { exact: true });
  const place = await seen.boundingBox();
  await server.jobc("stop", `${id}.7`);
  await page.locator("table[aria-rowcount='2500']").waitFor();
  assert.deepEqual(await seen.boundingBox(), place);

  await scrollTo(page, 0);
  await server.jobc("stop", id);
  await page.getByText("No job matches").waitFor();
});

test("pages say when jobd is gone, and carry on when it is back", async (page, open) => {
  const id = await server.jobc("start", "--name", "restart-old", "sh", "-c", `${gate}echo afterwards`);
  const list = await page.context().newPage();
  await list.goto(`${server.url}#/jobs?q=restart-`);
  await rowsBecome(list, /^Running restart-old/);
  await open(`jobs/${id}`);
  const output = page.locator(".xterm-rows");
  await output.getByText("ready").waitFor();

  await server.stop("SIGKILL");
  await page.getByText("Disconnected from jobd.").waitFor();
  await list.getByText("Disconnected from jobd.").waitFor();
  await inspect(list, "disconnected");
  await server.open(id);
  await server.start();
  await server.ran("--name", "restart-new", "true");

  await stateBecomes(page, "Succeeded");
  await output.getByText("afterwards").waitFor();
  assert.equal(await output.getByText("ready").count(), 1);
  await rowsBecome(list, /^Succeeded restart-new/, /^Succeeded restart-old/);
  for (const tab of [page, list]) await tab.getByText("Disconnected from jobd.").waitFor({ state: "detached" });
  await list.close();
});

test("a list whose cursor the server no longer has is read afresh", async (page, open) => {
  await server.ran("--name", "relist-old", "true");
  let first = true;
  await page.route("**/WatchJobs", async (route) => {
    if (!first) return route.continue();
    first = false;
    await rowsBecome(page, /relist-old/);
    await server.ran("--name", "relist-new", "true");
    const outOfRange = { "content-type": "application/grpc-web+proto", "grpc-status": "11" };
    await route.fulfill({ headers: outOfRange });
  });
  await open("jobs?q=relist-");
  await rowsBecome(page, /relist-new/, /relist-old/);
});
