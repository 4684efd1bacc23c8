import assert from "node:assert/strict";
import { once } from "node:events";
import { copyFileSync, mkdirSync } from "node:fs";
import type { AddressInfo, Socket } from "node:net";
import { createServer } from "node:net";
import { join } from "node:path";
import { findProgram } from "./browser";
import { button, dashboard, inspect, link, stateBecomes } from "./harness";

const config = `cdi_dir = [${JSON.stringify(join(import.meta.dirname, "cdi"))}]
pools.sandbox = {runtime = "gvisor", runtimes = ["runc", "gvisor"]}`;
const { server, test } = dashboard(config, ["busybox", "runc", "runsc"]);

test("a job in gVisor tells what it runs in, why it has no timeline, and that it was checkpointed", async (page, open) => {
  const rootfs = join(server.dir, "rootfs");
  mkdirSync(rootfs);
  copyFileSync(findProgram("busybox") ?? "busybox", join(rootfs, "busybox"));
  const id = await server.jobc("start", "--pool", "sandbox", "--rootfs", rootfs, "/busybox", "sleep", "600");
  await open(`jobs/${id}/timeline`);
  await page.getByText("This runtime has no timeline").waitFor();
  await stateBecomes(page, "Running");
  await server.jobc("checkpoint", id);
  await stateBecomes(page, "Checkpointed");
  await page.getByText(/run jobc restore \d+\./).waitFor();
  await link(page, "Details").click();
  await page.getByText(rootfs).waitFor();
  await inspect(page, "container");
});

test("an image needs no command, and its pull is shown", async (page, open) => {
  const calls: Socket[] = [];
  const silent = createServer((socket) => calls.push(socket.on("error", () => {}))).listen(0, "127.0.0.1");
  await once(silent, "listening");
  const image = `127.0.0.1:${(silent.address() as AddressInfo).port}/app:1`;
  try {
    await open("submit");
    await page.getByLabel("Pool", { exact: true }).selectOption("sandbox");
    await page.getByLabel("Runtime", { exact: true }).selectOption("runc");
    await page.getByLabel("Image", { exact: true }).fill(image);
    await page.getByLabel("Mounts", { exact: true }).fill("share:/mnt/share");
    await button(page, "Submit").click();
    await page.getByText("Write two absolute paths").waitFor();
    await page.getByLabel("Mounts", { exact: true }).fill("/usr/share:/mnt/share:ro");
    await page.getByLabel("Devices", { exact: true }).fill("sensor");
    await button(page, "Submit").click();
    await page.locator("#devices-note").getByText("is not a CDI name").waitFor();
    await page.getByLabel("GPUs", { exact: true }).fill("1");
    await inspect(page, "submit-image");
    await page.getByLabel("Devices", { exact: true }).fill("");
    await button(page, "Submit").click();
    await page.getByRole("heading", { name: `(the command of ${image})` }).waitFor();
    await page.getByText("waiting for the registry").waitFor();
    await inspect(page, "pull");
    const { job } = JSON.parse(await server.jobc("status", "--json", page.url().split("/").at(-1) ?? ""));
    assert.equal(job.request.runtime, "runc");
    assert.equal(job.request.gpus, 1);
    assert.deepEqual(job.request.mounts, [{ source: "/usr/share", target: "/mnt/share", readOnly: true }]);
    await link(page, "Details").click();
    await page.getByText("/usr/share:/mnt/share:ro").waitFor();
    await server.jobc("stop", job.id);
  } finally {
    silent.close();
    for (const call of calls) call.destroy();
  }
});
