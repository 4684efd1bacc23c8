import assert from "node:assert/strict";
import { button, dashboard, gate, inspect, link, rowsBecome, stateBecomes } from "./harness";

const { server, test } = dashboard();

const describe = async (id: string) => JSON.parse(await server.jobc("describe", "--json", id)).job;

test("a running job is paused, resumed and signalled", async (page, open) => {
  const script = "trap 'echo caught; exit' USR1; echo ready; while :; do sleep 0.05; done";
  const id = await server.jobc("start", "sh", "-c", script);
  await open(`jobs/${(await describe(id)).number}`);
  await page.locator(".panel").getByText("ready").first().waitFor();
  await button(page, "Pause").click();
  await stateBecomes(page, "Paused");
  assert.equal(await server.jobc("status", id), "STARTED (paused)");
  await inspect(page, "paused");
  await button(page, "Resume").click();
  await stateBecomes(page, "Running");

  await button(page, "Signal").click();
  await page.getByLabel("Name or number").fill("usr1");
  await inspect(page, "signal");
  await button(page, "Send").click();
  await stateBecomes(page, "Succeeded");
  assert.equal(await server.jobc("logs", id), "ready\ncaught");
});

test("an edit changes what was typed, and nothing else", async (page, open) => {
  const flags = ["--hold", "--name", "draft", "--memory", "123456789", "--timeout", "1h0m7s", "--retries", "2"];
  const id = await server.jobc("start", ...flags, "echo", "it's wrong");
  const before = (await describe(id)).request;
  await open(`jobs/${id}`);
  await stateBecomes(page, "Held");
  await button(page, "Edit").click();
  await page.getByLabel("CPUs").fill("many");
  await button(page, "Save").click();
  await page.getByText("Write a number of cores").waitFor();
  await inspect(page, "edit");

  await page.getByLabel("CPUs").fill("0.5");
  await page.getByLabel("Name").fill("");
  await page.getByLabel("Retries").fill("0");
  await button(page, "Save").click();
  await page.getByRole("heading", { name: `echo "it's wrong"` }).waitFor();
  const { name: _name, retries: _retries, ...kept } = before;
  assert.deepEqual((await describe(id)).request, { ...kept, limits: { ...before.limits, cpus: 0.5 } });

  await button(page, "Edit").click();
  await page.getByLabel("Command").fill("echo 'all right'");
  await button(page, "Save").click();
  await button(page, "Resume").click();
  await stateBecomes(page, "Succeeded");
  assert.equal(await server.jobc("logs", id), "all right");
});

test("a job that ran out of memory is retried with more", async (page, open) => {
  await open(`jobs/${await server.ran("--memory", "16M", "sh", "-c", "head -c 40M /dev/zero | tail | wc -c")}`);
  await stateBecomes(page, "Out of memory");
  await button(page, "Retry with changes").click();
  await page.getByLabel("Memory").fill("200M");
  await button(page.getByRole("dialog"), "Retry").click();
  await stateBecomes(page, "Succeeded");
});

test("a group's jobs take turns, in an order that can be changed", async (page, open) => {
  const start = (name: string) => server.jobc("start", "--group", "builds", "--name", name, "sh", "-c", gate);
  const ids = [await start("one"), await start("two"), await start("three")];
  await open(`jobs/${ids[2]}`);
  await button(page, "Move first").click();
  await page.getByText("is now ahead").waitFor();

  await open("pools");
  const card = page.getByRole("region", { name: "Group builds" });
  await link(card, "2 queued").waitFor();
  await inspect(page, "groups");
  await card.getByLabel("At once").fill("2");
  await button(card, "Set").click();
  await link(card, "2 running").click();
  await rowsBecome(page, /^Running three/, /^Running one/);
  await button(page, "All").click();
  await rowsBecome(page, /^Running three/, /^Queued two/, /^Running one/);
  await inspect(page, "group");
  await server.jobc("stop", ...ids);
});

test("a sweep's members show their values", async (page, open) => {
  const id = await server.ran("--vary", "rate=1,2", "--vary", "tag=<b>", "echo", "{rate}");
  await open(`jobs/${id}`);
  await rowsBecome(page, /#1 rate=1 tag=<b>/, /#2 rate=2 tag=<b>/);
  await open(`jobs/${id}.2/details`);
  await page.locator(".facts").getByText("rate=2").waitFor();
});

test("a running job is requeued, and shows its output file", async (page, open) => {
  const script = "echo attempt $JOB_ATTEMPT; [ $JOB_ATTEMPT = 2 ] || exec sleep 600";
  const id = await server.jobc("start", "--stdout-file", "out-{attempt}", "sh", "-c", script);
  await open(`jobs/${id}/details`);
  await stateBecomes(page, "Running");
  await page.getByText("out-1", { exact: true }).waitFor();
  await button(page, "Requeue").click();
  await inspect(page, "requeue");
  await button(page.getByRole("dialog"), "Requeue").click();
  await stateBecomes(page, "Succeeded");
  await page.getByText("Requeued", { exact: true }).waitFor();
});
