import { signal } from "@preact/signals";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { jobs, schedules } from "../api";
import { formatBytes } from "../format";
import { Files, Network } from "../gen/job/v1/job_pb";
import type { Pool } from "../gen/job/v1/pool_pb";
import { usePools } from "../pools/live";
import { href, navigate } from "../route";
import { scheduleLink } from "../schedules/words";
import { isAdmin, may, session } from "../session";
import { Notice } from "../ui/notice";
import { useTitle } from "../ui/title";
import { toast } from "../ui/toast";
import { type Draft, emptyDraft, type Problems, placeRefusal, readDraft, readSchedule } from "./draft";
import { Choice, Command, Form, InputFiles, Lines, type Option, Text, usualFirst } from "./fields";
import { SandboxOptions } from "./sandbox";
import { send } from "./send";
import { NotifyFields, ScheduleFields, SecretFields } from "./unattended";
import "./submit.css";

// The draft outlasts a look at another page, as for an id to wait for. Its key changes with it, so
// that submitting the same draft twice makes one job.
const newDraft = (draft: Draft) => ({ draft, key: crypto.randomUUID() });
const current = signal(newDraft(emptyDraft));

/** Opens the form, set to make a schedule. */
export function draftSchedule(): void {
  const { draft } = current.value;
  current.value = newDraft({ ...draft, repeat: draft.repeat || "cron" });
  navigate("#/submit");
}

function titleOf(draft: Draft): string {
  return draft.repeat ? "New schedule" : "New job";
}

/** The form for a new job, or for a schedule of one. */
export function SubmitPage() {
  useTitle(titleOf(current.value.draft));
  if (may("job:start")) return <SubmitForm />;
  return (
    <Notice title="You may not start jobs">
      <p>An admin of this server can give you the role of operator.</p>
    </Notice>
  );
}

function SubmitForm() {
  const { draft, key } = current.value;
  const [problems, setProblems] = useState<Problems>({});
  const [step, setStep] = useState("");
  const [tries, setTries] = useState(0);
  const { pool, choices } = usePoolChoice(draft.pool);
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => {
    const field = tries ? "[aria-invalid=true]" : "#command";
    form.current?.querySelector<HTMLElement>(field)?.focus();
  }, [tries]);

  const change = (changes: Partial<Draft>) => {
    const changed = { ...current.value.draft, ...changes };
    if ("pool" in changes) changed.runtime = ""; // each pool has its own runtimes to choose from
    current.value = newDraft(changed);
    const stale = (field: string) =>
      field === "form" || field in changes || (field === "command" && "shell" in changes);
    setProblems((old) => Object.fromEntries(Object.entries(old).filter(([field]) => !stale(field))));
  };

  const refuse = (found: Problems) => {
    setProblems(found);
    setStep("");
    setTries(tries + 1);
  };

  const submit = async (event: Event) => {
    event.preventDefault();
    if (step) return;
    const { request, problems: jobProblems } = readDraft(draft, pool?.image);
    const { schedule, problems: scheduleProblems } = readSchedule(draft);
    const problems = { ...jobProblems, ...scheduleProblems };
    if (Object.keys(problems).length) return refuse(problems);
    const store = async (upload: string) => {
      if (!schedule) {
        const { id, warnings } = await jobs.runJob({ ...request, key, upload });
        return { link: href(["jobs", id]), warnings };
      }
      const job = { ...request, upload };
      const added = await schedules.addSchedule({ schedule: { ...schedule, job }, replace: draft.replace });
      return { link: scheduleLink(schedule.name, added.schedule?.owner ?? ""), warnings: added.warnings };
    };
    try {
      const { link, warnings } = await send(store, draft.files, setStep);
      if (warnings.length) toast(`Submitted, but ${warnings.join("; ")}.`);
      current.value = newDraft(emptyDraft);
      navigate(link);
    } catch (error) {
      refuse(placeRefusal(error, draft));
    }
  };

  const submitOnControlEnter = (event: KeyboardEvent) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit(event);
  };

  return (
    <form ref={form} class="submit" noValidate onSubmit={submit} onKeyDown={submitOnControlEnter}>
      <h1>{titleOf(draft)}</h1>
      <Form.Provider value={{ draft, problems, change }}>
        <Fields pool={pool} pools={choices} />
      </Form.Provider>
      <div class="toolbar send">
        <button type="submit" class="primary" aria-disabled={step !== ""}>
          {step || (draft.repeat ? "Add schedule" : "Submit")}
        </button>
        <span class="muted wide-only">
          <kbd>Ctrl</kbd> <kbd>Enter</kbd>
        </span>
        <p class="problem" role="alert">
          {problems.form}
        </p>
      </div>
    </form>
  );
}

/** The pools that the user may choose, and the chosen one once it is known. */
function usePoolChoice(chosen: string): { pool: Pool | undefined; choices: Option[] } {
  const allowed = session.value?.user?.policy?.pools ?? [];
  const all = usePools().pools?.filter((pool) => pool.runtime) ?? [];
  const names = allowed.length ? allowed : all.map((pool) => pool.name);
  const usual = names.includes("default") ? "default" : (names[0] ?? "default");
  return { pool: all.find(({ name }) => name === (chosen || usual)), choices: usualFirst(usual, names) };
}

/** Offers the host's files unless the pool or the user's entry holds jobs to the system's. */
function FilesSeen({ pool }: { pool: Pool | undefined }) {
  const { draft } = useContext(Form);
  const { user, info } = session.value ?? {};
  const elsewhere = pool?.runtime === "external" || info?.remotePools.some(({ name }) => name === pool?.name);
  if (!draft.filesSeen && (elsewhere || !info?.isolation)) return null;
  const system = "Only the system's, or the image's";
  const heldBy = (user?.policy?.files === Files.SYSTEM && "Your entry") || (pool?.files === Files.SYSTEM && "The pool");
  if (heldBy)
    return (
      <Choice
        name="filesSeen"
        label="Files seen"
        span={2}
        options={[[draft.filesSeen, system]]}
        hint={`${heldBy} allows no more.`}
      />
    );
  const options: Option[] = [
    ["", "The host's, or the image's"],
    ["system", system],
  ];
  return <Choice name="filesSeen" label="Files seen" span={2} options={options} />;
}

function Fields({ pool, pools }: { pool: Pool | undefined; pools: Option[] }) {
  const { user, info } = session.value ?? {};
  const { cpus, memoryBytes, diskBytes, ioBytesPerSecond, pids } = info?.defaultLimits ?? {};
  const unenforced = info?.remotePools.find(({ name }) => name === pool?.name)?.unenforced ?? [];
  const limit = (name: "cpus" | "memory" | "disk" | "io" | "pids", usual: string | false) =>
    unenforced.includes(name) ? "not enforced" : usual || "unlimited";
  const allowed = user?.policy?.networks ?? [];
  const mayJoin = (network: Network) => allowed.includes(network) || (isAdmin() && allowed.length === 0);
  const networks: Option[] = [["none", "None"]];
  if (mayJoin(Network.BRIDGE) && !info?.bridgeProblem) networks.push(["bridge", "Bridged"]);
  if (mayJoin(Network.HOST)) networks.push(["host", "The host's"]);
  return (
    <div class="card">
      <section aria-label="What to run">
        <Command />
        <InputFiles />
        <Text name="name" label="Name" />
        <Text name="group" label="Group" placeholder="none" />
        <Choice name="pool" label="Pool" options={pools} />
        <Text name="priority" label="Priority" placeholder="0" />
      </section>
      <SandboxOptions pool={pool} />
      <section aria-label="Limits">
        <Text name="cpus" label="CPUs" placeholder={limit("cpus", !!cpus && String(cpus))} />
        <Text name="memory" label="Memory" placeholder={limit("memory", !!memoryBytes && formatBytes(memoryBytes))} />
        <Text name="timeout" label="Time limit" placeholder="unlimited" />
        <Text name="retries" label="Retries" placeholder="0" />
        <Text name="disk" label="Disk space" placeholder={limit("disk", !!diskBytes && formatBytes(diskBytes))} />
        <Text
          name="io"
          label="Disk I/O per second"
          placeholder={limit("io", !!ioBytesPerSecond && formatBytes(ioBytesPerSecond))}
        />
        <Text name="pids" label="Processes" placeholder={limit("pids", !!pids && String(pids))} />
        {networks.length > 1 && info?.isolation && !unenforced.includes("isolation") && (
          <Choice name="network" label="Network" options={networks} />
        )}
        <Text name="cpuTime" label="CPU time" placeholder="unlimited" />
        <Text name="outputCap" label="Output cap" placeholder="none" />
        <FilesSeen pool={pool} />
      </section>
      <section aria-label="Array and order">
        <Text
          name="array"
          label="Array size"
          span={2}
          placeholder="one job"
          hint="200, or 0-90:10. Each gets {index} and $JOB_INDEX."
        />
        <Text name="parallel" label="Members at once" span={2} placeholder="as many as the pool has CPUs" />
        <Text name="after" label="Wait for" span={2} placeholder="numbers, names or ids of jobs" />
        <Choice
          name="until"
          label="Until they"
          span={2}
          options={[
            ["after", "succeed"],
            ["afterAny", "end in any way"],
            ["inputFrom", "succeed, and take their files"],
          ]}
        />
        {info?.node && <Text name="require" label="Node must have" span={4} placeholder="labels, such as disk=ssd" />}
        <Lines name="env" label="Variables" span={4} placeholder="NAME=value" />
      </section>
      <section aria-label="Secrets and notifications">
        <SecretFields />
        <NotifyFields />
      </section>
      <ScheduleFields />
    </div>
  );
}
