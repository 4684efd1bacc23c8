import { Output } from "../output";
import { href, route } from "../route";
import { Timeline } from "../timeline";
import { Failure, Loading } from "../ui/notice";
import { Usage } from "../usage";
import { useLiveJob } from "./live";
import "./job.css";

const tabs = { output: Output, timeline: Timeline, usage: Usage };

export function JobPage({ id, tab = "output" }: { id: string; tab?: string }) {
  const { job, error } = useLiveJob(id);
  if (error) return <Failure title="This job cannot be shown" error={error} />;
  if (!job) return <Loading />;
  const attempt = Number(route.value.query.get("attempt"));
  const Panel = tabs[tab as keyof typeof tabs] ?? Output;
  return (
    <>
      <h1>{job.request?.name || job.request?.program}</h1>
      <nav class="toolbar" aria-label="Views of this job">
        {Object.keys(tabs).map((name) => (
          <a key={name} href={href(["jobs", id, name], { attempt })}>
            {name}
          </a>
        ))}
      </nav>
      <div class="panel card">
        <Panel key={`${job.id} ${attempt}`} job={job} attempt={attempt} />
      </div>
    </>
  );
}
