import { printable } from "../format";
import type { RunJobRequest } from "../gen/job/v1/job_pb";
import type { Facts } from "../ui/facts";

/** The names of the secrets that some requests have between them. */
export function secretFacts(requests: RunJobRequest[]): Facts {
  const names = (field: "secrets" | "secretFiles") => {
    const distinct = [...new Set(requests.flatMap((request) => request[field]))];
    return distinct.length > 0 && <code>{printable(distinct.join("\n"))}</code>;
  };
  return { Secrets: names("secrets"), "Secret files": names("secretFiles") };
}
