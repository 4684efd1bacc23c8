// The shape of a flow's graph, before anything has a place.

export interface Step {
  name: string;
  needs: string[];
}

/** One step, or many that need the same steps and are needed by the same, and so can share their edges. */
export interface Box {
  names: string[];
  needs: Box[];
  /** The length of the longest path to it. */
  layer: number;
}

/** The names of the steps that need each step. */
export function findDependents(steps: Step[]): Map<string, string[]> {
  const dependents = new Map(steps.map(({ name }): [string, string[]] => [name, []]));
  for (const { name, needs } of steps) {
    for (const need of needs) dependents.get(need)?.push(name);
  }
  return dependents;
}

/** Puts steps in boxes. They share one only if there are more of them than `columns`. Each comes after its needs. */
export function findBoxes(steps: Step[], columns: number): Box[] {
  const dependents = findDependents(steps);
  const siblings = new Map<string, Step[]>();
  for (const step of steps) {
    const edges = `${step.needs.toSorted()}>${dependents.get(step.name)}`;
    const alike = siblings.get(edges) ?? [];
    alike.push(step);
    siblings.set(edges, alike);
  }

  const boxOf = new Map<string, Box>();
  const addBox = (members: Step[]): Box => {
    const needs = [...new Set(members[0]?.needs.flatMap((name) => boxOf.get(name) ?? []))];
    const layer = Math.max(-1, ...needs.map((need) => need.layer)) + 1;
    const box = { names: members.map(({ name }) => name), needs, layer };
    for (const name of box.names) boxOf.set(name, box);
    return box;
  };
  const groups = [...siblings.values()].flatMap((alike) => (alike.length > columns ? [alike] : alike.map((s) => [s])));
  return groups.map(addBox);
}
