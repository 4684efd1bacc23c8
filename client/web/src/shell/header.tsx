import { useRef, useState } from "preact/hooks";
import { publicAddress } from "../api";
import { isAutomation } from "../automation/frame";
import { printable } from "../format";
import { Role } from "../gen/job/v1/user_pb";
import { route } from "../route";
import { may, session } from "../session";
import { theme, toggleTheme } from "../theme";
import { Icon } from "../ui/icon";
import { copy } from "../ui/toast";
import { KeyHelp } from "./keys";

export function Header({ admitted }: { admitted: boolean }) {
  const [section, id] = route.value.path;
  const { user, info } = session.value ?? {};
  // From a job, "Jobs" leads back to the list as it was filtered.
  const list = useRef("#/jobs");
  if (section === "jobs" && !id) list.current = location.hash || "#/jobs";
  return (
    <header class="top">
      <a class="brand" href="#/jobs" title={info && `jobd ${info.version}`}>
        <img src="assets/icon.svg" alt="" width="20" height="20" />
        <span>jobd</span>
      </a>
      {admitted && (
        <nav class="tabs" aria-label="Sections">
          <a href={list.current} aria-current={section === "jobs" ? "page" : undefined} aria-keyshortcuts="l">
            Jobs
          </a>
          <a href="#/flows" aria-current={isAutomation(section) ? "page" : undefined} aria-keyshortcuts="a">
            Automation
          </a>
          <a href="#/pools" aria-current={section === "pools" ? "page" : undefined} aria-keyshortcuts="p">
            Pools
          </a>
          <a href="#/usage" aria-current={section === "usage" ? "page" : undefined}>
            Usage
          </a>
          {info?.remotePools.some(({ fleet }) => fleet) && (
            <a href="#/fleets" aria-current={section === "fleets" ? "page" : undefined}>
              Fleets
            </a>
          )}
          {info?.node && (
            <a href="#/nodes" aria-current={section === "nodes" ? "page" : undefined}>
              Nodes
            </a>
          )}
        </nav>
      )}
      <span class="spacer" />
      {admitted && user && (
        <span class="muted clip wide-only">
          {printable(user.name)} ({Role[user.policy?.role ?? Role.UNSPECIFIED].toLowerCase()}) on{" "}
          {info?.node || info?.hostname}
        </span>
      )}
      <Tools />
      {admitted && may("job:start") && (
        <a class="button primary" href="#/submit" aria-keyshortcuts="n">
          New job
        </a>
      )}
    </header>
  );
}

function Tools() {
  const [helping, setHelping] = useState(false);
  const other = theme.value === "dark" ? "light" : "dark";
  const copyLink = () => copy(publicAddress.value + location.hash, "the link");
  return (
    <div class="tools">
      {publicAddress.value && (
        <button type="button" class="quiet" title="Copy link" aria-keyshortcuts="c" onClick={copyLink}>
          <Icon name="link" />
        </button>
      )}
      <button type="button" class="quiet" title={`Use the ${other} theme`} aria-keyshortcuts="t" onClick={toggleTheme}>
        <Icon name={other} />
      </button>
      <button type="button" class="quiet wide-only" title="Keys" aria-keyshortcuts="?" onClick={() => setHelping(true)}>
        <Icon name="keys" />
      </button>
      {helping && <KeyHelp onClose={() => setHelping(false)} />}
    </div>
  );
}
