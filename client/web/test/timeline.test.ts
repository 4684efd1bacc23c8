import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import { dashboard, gate, inspect } from "./harness";

const { server, test } = dashboard();

const row = (page: Page, name: RegExp) => page.getByRole("treeitem", { name });
const selected = (page: Page, name: RegExp) => page.getByRole("treeitem", { name, selected: true }).waitFor();

/** Each row as its depth, name and outcome. */
const outline = (page: Page) =>
  page.$$eval("[role=treeitem]", (rows) =>
    rows.map(
      (row) =>
        `${row.ariaLevel} ${row.querySelector("b")?.textContent} ${row.querySelector(".tl-ending span")?.textContent}`,
    ),
  );

test("the OOM victim is marked and scrolled to", async (page, open) => {
  const script = "for i in $(seq 150); do /bin/true; done; head -c 1G /dev/zero | tail";
  await open(`jobs/${await server.ran("--memory", "32M", "sh", "-c", script)}/timeline`);
  await page.getByRole("button", { name: "tail was OOM-killed" }).waitFor();
  await page
    .getByRole("region", { name: "Selected process" })
    .getByText(/memory limit of 32/)
    .waitFor();
  await selected(page, /^tail .*OOM-killed/);
  assert.equal(await row(page, /OOM-killed/).count(), 1);
  const [victim, frame] = [
    await row(page, /OOM-killed/).boundingBox(),
    await page.locator(".tl-waterfall").boundingBox(),
  ];
  assert.ok(victim && frame && victim.y > frame.y && victim.y + victim.height <= frame.y + frame.height + 1);
  assert.ok((await page.getByRole("treeitem").count()) < 100, "only the rows in sight exist");
  await inspect(page, "timeline");
});

test("the tree grows live, and a subshell takes its place when it exits", async (page, open) => {
  const id = await server.jobc("start", "sh", "-c", `(/bin/false; ${gate} exit 3); env sh -c 'kill -SEGV $$'; exit 0`);
  await open(`jobs/${id}/timeline`);
  await row(page, /^mkfifo .*exit 0/).waitFor();
  assert.match((await outline(page)).join(), /^1 sh running,2 pid \d+ running,3 false exit 1,3 mkfifo exit 0$/);
  await server.open(id);
  await row(page, /^sh -c \(.*exit 0$/).waitFor();
  assert.deepEqual(await outline(page), [
    "1 sh exit 0",
    "2 sh exit 3",
    "3 false exit 1",
    "3 mkfifo exit 0",
    "3 rm exit 0",
    "2 sh SIGSEGV",
  ]);
  assert.equal(
    await row(page, /SIGSEGV/)
      .locator(".tl-exec")
      .count(),
    2,
  );

  await page.getByRole("tree").press("f");
  await selected(page, /exit 3$/);
  await page.keyboard.press("ArrowLeft");
  await row(page, /\+3, 1 failed/).waitFor();
  await page.keyboard.press("End");
  await page.getByRole("region", { name: "Selected process" }).getByText("exec /usr/bin/env").waitFor();
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Fit", disabled: false }).waitFor();

  await page.getByRole("searchbox", { name: "Filter processes" }).fill("/bin/rm");
  await page.getByText("1 of 6 processes").waitFor();
  assert.deepEqual(await outline(page), ["1 sh exit 0", "2 sh exit 3", "3 rm exit 0"]);
});

test("hostile process names are inert", async (page, open) => {
  const script = 'cp /bin/true "$1"; "./$1" "<script>alert(1)</script>" "$(printf "\\033[2J\\342\\200\\256")"';
  await open(`jobs/${await server.ran("sh", "-c", script, "sh", "<img src=x>")}/timeline`);
  await row(page, /^<img src=x> <script>alert\(1\)<\/script> \\x1b\[2J\\u202e/).click();
  await page.getByRole("region", { name: "Selected process" }).getByText("exec ./<img src=x>").waitFor();
  assert.equal(await page.locator(".tl :is(img, script)").count(), 0);
});

test("a restart of jobd is a stated gap, and repeats no process", async (page, open) => {
  const id = await server.jobc("start", "sh", "-c", `${gate} exit 0`);
  await open(`jobs/${id}/timeline`);
  await row(page, /^mkfifo .*exit 0/).waitFor();
  await server.stop("SIGKILL");
  await server.start();
  await page.getByText("jobd was down once").waitFor();
  await server.open(id);
  await row(page, /^sh .*exit 0$/).waitFor();
  assert.deepEqual(await outline(page), ["1 sh exit 0", "2 mkfifo exit 0", "2 rm exit 0"]);

  await open(`jobs/${id}/usage`);
  await page.getByText("Network bytes are counted only").waitFor();
});
