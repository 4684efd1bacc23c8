import assert from "node:assert/strict";
import type { Locator } from "playwright-core";
import { dashboard, inspect } from "./harness";

const { server, test } = dashboard();

/** Waits until a chart's canvas has pixels in the colour of a token. */
async function painted(chart: Locator, token: string): Promise<void> {
  await chart.page().waitForFunction(
    ([canvas, token]) => {
      const wanted = Number.parseInt(getComputedStyle(canvas).getPropertyValue(token).slice(1), 16);
      const pixels = new DataView(
        canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data.buffer ?? new ArrayBuffer(0),
      );
      for (let at = 0; at < pixels.byteLength; at += 4) {
        const found = pixels.getUint32(at) >>> 8;
        if ([0, 8, 16].every((shift) => Math.abs(((found >> shift) & 255) - ((wanted >> shift) & 255)) < 4))
          return true;
      }
      return false;
    },
    [await chart.locator("canvas").evaluateHandle((canvas) => canvas as HTMLCanvasElement), token] as const,
  );
}

test("charts are drawn live against their limits, with one cursor", async (page, open) => {
  const id = await server.jobc("start", "--cpus=0.2", "--memory=16M", "sh", "-c", "while :; do :; done");
  await open(`jobs/${id}/usage`);
  const [cpu, memory] = [page.getByRole("region", { name: "CPU" }), page.getByRole("region", { name: "Memory" })];
  await cpu.getByText("Limit 0.2 cores").waitFor();
  await memory.getByText("Limit 16 MiB").waitFor();
  await cpu.getByText(/^Throttled [\d.]+ cores/).waitFor();
  await painted(cpu, "--accent");
  await painted(cpu, "--bad");
  await painted(memory, "--violet");
  await painted(memory, "--bad");
  await cpu.getByRole("img").hover();
  await memory.getByText(/^at \d/).waitFor();
  await server.jobc("stop", id);
  await inspect(page, "usage");
});

test("a job with no series says why", async (page, open) => {
  await open(`jobs/${await server.jobc("start", "--delay", "1h", "true")}/usage`);
  await page.getByText("It has not run yet").waitFor();

  const array = await server.ran("--array", "1-2", "true");
  await open(`jobs/${array}/usage`);
  await page.getByText("An array has no usage of its own").waitFor();
  await page.getByRole("link", { name: "Member 2" }).click();
  await page.getByRole("region", { name: "CPU" }).getByText("CPU time").waitFor();
  assert.ok(page.url().endsWith(`${array}.2/usage`));
});
