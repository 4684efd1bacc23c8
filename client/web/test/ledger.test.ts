import assert from "node:assert/strict";
import { dashboard, inspect, link, rowsBecome, stateBecomes } from "./harness";

const { server, test } = dashboard("pools.one.slots = 1");

test("usage is charted and summed, also for jobs that are gone", async (page, open) => {
  await open("usage");
  await page.getByText("No attempt has ended in these days").waitFor();
  const spin = ["sh", "-c", "seq 3000000 >/dev/null"];
  await server.jobc("rm", await server.ran("--label", "project=<b>one</b>", "--cpus", "1", ...spin));
  await server.admin("run", "true");

  await page.reload();
  await rowsBecome(page, /^alice 1 .* 50\.0% /, /^admin 1 .* 50\.0% /);
  const today = page.getByRole("img", { name: "Chart of CPU time by day" }).locator("div:has(span[title*='alice'])");
  assert.equal(await today.count(), 30);
  const heights = await today.locator("span").evaluateAll((parts) => parts.map((part) => part.clientHeight));
  assert.ok(Math.max(...heights) > 100, `${heights}`);
  await inspect(page, "ledger");

  await page.getByLabel("Sum by").selectOption("By label");
  await page.getByLabel("Label", { exact: true }).fill("project");
  await page.keyboard.press("Enter");
  await rowsBecome(page, /^<b>one<\/b> 1 /, /^\(none\) 1 /);
  await page.getByLabel("Chart", { exact: true }).selectOption("GPU time");
  await page.getByText("GPU time was not used").waitFor();
});

test("a queued job has its place, and one past its disk limit says so", async (page, open) => {
  const first = await server.jobc("start", "--pool", "one", "--timeout", "1h", "sleep", "600");
  await open("submit");
  await page.getByLabel("Command", { exact: true }).fill("sh -c 'head -c 3M /dev/zero >file; sleep 600'");
  await page.getByLabel("Pool", { exact: true }).selectOption("one");
  await page.getByLabel("Disk space", { exact: true }).fill("2M");
  await page.locator("button[type=submit]").click();
  await page.getByText(/number 1 in line, to start at about/).waitFor();
  await server.jobc("stop", first);
  await stateBecomes(page, "Disk full");
  await link(page, "Details").click();
  await page.getByText("2 MiB", { exact: true }).waitFor();
});
