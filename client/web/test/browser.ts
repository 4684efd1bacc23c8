import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { type BrowserContext, chromium } from "playwright-core";
import { run, type Server } from "./server";

export function findProgram(name: string): string | undefined {
  return process.env.PATH?.split(delimiter)
    .map((dir) => join(dir, name))
    .find(existsSync);
}

export const executablePath = process.env.CHROMIUM ?? findProgram("chromium");

/**
 * Starts Chromium with alice's certificate imported from a .p12, as a person would have it. Playwright's
 * own `clientCertificates` is a proxy, and would pass where a browser fails.
 */
export async function launch(server: Server): Promise<BrowserContext> {
  const home = join(server.dir, "home");
  const database = join(home, ".pki/nssdb");
  const profile = join(home, "profile");
  const p12 = join(server.dir, "alice.p12");
  mkdirSync(database, { recursive: true });
  mkdirSync(join(profile, "Default"), { recursive: true });

  const password = await server.jobd("certs", "export", server.bundle, "--out", p12);
  await run("certutil", ["-d", `sql:${database}`, "-N", "--empty-password"]);
  await run("certutil", [
    "-d",
    `sql:${database}`,
    "-A",
    "-n",
    "jobd",
    "-t",
    "C,,",
    "-i",
    join(server.bundle, "ca.crt"),
  ]);
  await run("pk12util", ["-d", `sql:${database}`, "-i", p12, "-W", password]);

  const exceptions = {
    auto_select_certificate: { [`https://127.0.0.1:${server.port},*`]: { setting: { filters: [{}] } } },
  };
  writeFileSync(
    join(profile, "Default/Preferences"),
    JSON.stringify({ profile: { content_settings: { exceptions } } }),
  );
  return chromium.launchPersistentContext(profile, {
    executablePath,
    env: { PATH: process.env.PATH ?? "", HOME: home },
    args: ["--disable-gpu", "--disable-quic", "--no-proxy-server"],
    viewport: { width: 1280, height: 800 },
    locale: "en-US",
  });
}
