import { dashboard, inspect } from "./harness";

const { server, test } = dashboard();

test("a job's page names it", async (page, open) => {
  await open(`jobs/${await server.ran("--name", "greeting", "echo", "hello")}`);
  await page.getByRole("heading", { name: "greeting" }).waitFor();
  await inspect(page, "job");
});
