import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import { assertAccessible, button, dashboard, link, rowsBecome, screenshot, stateBecomes } from "./harness";

const { server, test } = dashboard('pools.strict.files = "system"');

/** Waits for a row of the Details tab. */
function fact(page: Page, name: string, value: string): Promise<void> {
  return page.locator(`dt:text-is("${name}") + dd`).getByText(value, { exact: true }).waitFor();
}

test("a live sandbox has no command, and succeeds by going idle", async (page, open) => {
  const id = await server.jobc("sandbox", "--idle-timeout", "1s", "--remove-after", "1h", "--grace", "0");
  await open("jobs");
  await rowsBecome(page, /Went idle.*\(live sandbox\)/);
  await open(`jobs/${id}`);
  await page.getByText(/^It went unused for 1(\.0+)? ?s, and so ended\.$/).waitFor();
  await page.getByText("A live sandbox has no output").waitFor();
  await screenshot(page, "sandbox");
  await link(page, "Details").click();
  await fact(page, "Grace", "none");
  await page.getByText(/^1 ?h.* after its end$/).waitFor();
  assert.equal(await page.getByText("Exit code").count(), 0);
});

test("the form limits a job's files, CPU time and output, and its page tells of each", async (page, open) => {
  const field = (label: string) => page.getByLabel(label, { exact: true });
  await open("pools");
  await page.getByRole("region", { name: "strict" }).getByText("none of the host's files but the system's").waitFor();
  await open("submit");
  await field("Pool").selectOption("strict");
  await page.getByText("The pool allows no more.").waitFor();
  await field("Pool").selectOption("");
  await field("Files seen").selectOption("system");
  await field("Command").fill("sh -c 'seq 1000; while :; do :; done'");
  await field("CPU time").fill("200ms");
  await field("Output cap").fill("1K");
  await screenshot(page, "sandbox-form");
  await button(page, "Submit").click();

  await stateBecomes(page, "Out of CPU time");
  await page.getByText(/^Only the first 1(\.0)? ?KiB of stdout was kept/).waitFor();
  await link(page, "Details").click();
  await fact(page, "Files seen", "only the system's");
  await page
    .locator('dt:text-is("CPU time limit") + dd')
    .getByText(/200 ?ms/)
    .waitFor();
  await screenshot(page, "sandbox-details");
  await assertAccessible(page);
});
