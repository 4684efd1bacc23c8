import { useState } from "preact/hooks";
import { poll, groups as service } from "../api";
import type { Group } from "../gen/job/v1/group_pb";
import { may } from "../session";
import { useTask } from "../task";

/** Keeps the user's groups current, by polling; `refresh` asks at once. One who may not start jobs has none. */
export function useGroups(): { groups: Group[]; refresh: () => void } {
  const [groups, setGroups] = useState<Group[]>([]);
  const [refreshes, setRefreshes] = useState(0);
  const ask = async (signal: AbortSignal) => setGroups((await service.listGroups({}, { signal })).groups);
  useTask(async (signal) => may("job:start") && poll(ask, 1500, signal), [refreshes]);
  return { groups, refresh: () => setRefreshes((last) => last + 1) };
}
