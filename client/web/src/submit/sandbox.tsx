import { useContext } from "preact/hooks";
import type { Pool } from "../gen/job/v1/pool_pb";
import { isAdmin, lacks, session } from "../session";
import { Choice, Form, Lines, Text, usualFirst } from "./fields";

/** Offers what this pool, host and user can have. What is filled in stays in sight, since it would be sent. */
export function SandboxOptions({ pool }: { pool: Pool | undefined }) {
  const { draft } = useContext(Form);
  const { user, info } = session.value ?? {};
  const { mounts = [], devices = [], maxGpus } = user?.policy ?? {};
  const external = pool?.runtime === "external";
  const here = !external && !info?.remotePools.some(({ name }) => name === pool?.name);
  const runtimes = pool && !external ? usualFirst(pool.runtime, pool.runtimes) : [];
  const shown = {
    image: draft.image || draft.user || runtimes.some(([, name]) => !lacks(name, "images")),
    mounts: draft.mounts || (here && (isAdmin() || mounts.length > 0)),
    devices: draft.devices || (here && (isAdmin() || devices.length > 0)),
    gpus: draft.gpus || (here && Boolean(info?.gpus.length) && Boolean(maxGpus ?? isAdmin())),
  };
  if (!Object.values(shown).some(Boolean)) return null;
  return (
    <section aria-label="What it runs in">
      {shown.image && (
        <>
          <Text
            name="image"
            label="Image"
            span={2}
            placeholder={pool?.image || "none"}
            hint="Such as python:3.13. With no command, its own is run."
          />
          <Choice name="runtime" label="Runtime" options={runtimes} />
          <Text name="user" label="Image's user" placeholder="its own" />
        </>
      )}
      {shown.mounts && <Lines name="mounts" label="Mounts" span={2} placeholder="/srv/data:/mnt/data:ro" />}
      {shown.devices && <Lines name="devices" label="Devices" span={2} placeholder="vendor.com/class=name" />}
      {shown.gpus && <Text name="gpus" label="GPUs" placeholder="0" />}
    </section>
  );
}
