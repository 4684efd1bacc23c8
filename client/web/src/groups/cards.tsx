import { groups as service } from "../api";
import { formatCount } from "../format";
import type { Group } from "../gen/job/v1/group_pb";
import { href } from "../route";
import { session } from "../session";
import { usePolled } from "../task";
import { Share } from "../ui/state";
import { perform } from "../ui/toast";

/** The user's own groups, each with how many of its jobs may run at once. */
export function GroupCards() {
  const { value, refresh } = usePolled((signal) => service.listGroups({}, { signal }));
  if (!value) return null;
  return (
    <>
      <h2 class="groups-title">Your groups</h2>
      <p class="muted">
        A group's jobs start in order. <code>jobc add</code> uses the one named default.
      </p>
      <div class="pools">
        {value.groups.map((group) => (
          <GroupCard key={group.name} group={group} onChange={refresh} />
        ))}
      </div>
    </>
  );
}

function GroupCard({ group, onChange }: { group: Group; onChange: () => void }) {
  const { name, parallel, running, queued } = group;
  const own = { group: name, owner: session.value?.user?.name };
  const update = (event: SubmitEvent) => {
    event.preventDefault();
    const wanted = Number(new FormData(event.target as HTMLFormElement).get("parallel"));
    perform("change the group", () => service.updateGroup({ name, parallel: wanted })).then(onChange);
  };
  return (
    <section class="pool-card card" aria-label={`Group ${name}`}>
      <form class="toolbar" onSubmit={update}>
        <h2>{name}</h2>
        <span class="spacer" />
        <label class="toolbar">
          At once
          <input key={parallel} name="parallel" type="number" min="1" max="1000" required defaultValue={parallel} />
        </label>
        <button type="submit">Set</button>
      </form>
      <dl class="facts">
        <Share label="Turns" used={running} whole={parallel} format={formatCount} />
      </dl>
      <p class="toolbar">
        <a href={href(["jobs"], { ...own, show: "running" })}>{formatCount(running)} running</a>·
        <a href={href(["jobs"], { ...own, show: "queued" })}>{formatCount(queued)} queued</a>
      </p>
    </section>
  );
}
