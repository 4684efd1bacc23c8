ALTER TABLE jobs ADD COLUMN requeue   {{int}} NOT NULL DEFAULT 0; -- a queue.requeueWish, while its attempt is being stopped
ALTER TABLE jobs ADD COLUMN singleton {{int}} NOT NULL DEFAULT 0; -- 1 if it waits for its owner's earlier jobs of its name

-- A plain job's or an array's requests.name, by which a singleton finds those that have not ended.
ALTER TABLE jobs ADD COLUMN job_name {{text}} NOT NULL DEFAULT '';
UPDATE jobs SET job_name = r.name FROM requests r WHERE r.job = jobs.seq AND r.name != '' AND jobs.ended_at = 0;
CREATE INDEX jobs_named ON jobs (owner, job_name, seq) WHERE job_name != '' AND ended_at = 0;

ALTER TABLE dependencies ADD COLUMN failure    {{int}} NOT NULL DEFAULT 0; -- 1 if prior must not succeed
ALTER TABLE dependencies ADD COLUMN only_start {{int}} NOT NULL DEFAULT 0; -- 1 if prior need only start; the row then goes

-- What is kept of a plain job or an array that has been removed.
CREATE TABLE removed_jobs (
    seq      {{int}}  PRIMARY KEY,
    number   {{int}}  NOT NULL,
    size     {{int}}  NOT NULL, -- of an array
    numbered {{int}}  NOT NULL, -- 1 if its members have numbers of their own
    owner    {{text}} NOT NULL,
    name     {{text}} NOT NULL,
    ended_at {{int}}  NOT NULL,
    total    {{int}}  NOT NULL, -- about how many bytes its owner's rows have ever taken, up to and with this one
    summary  {{blob}} NOT NULL  -- a job.v1.Job
) {{strict}};

CREATE UNIQUE INDEX removed_by_number ON removed_jobs (number);
CREATE INDEX removed_by_owner ON removed_jobs (owner, total);
CREATE INDEX removed_by_end ON removed_jobs (ended_at, seq);

-- The members of those arrays. A member's row comes here when it leaves jobs, whose columns these are.
CREATE TABLE removed_members (
    seq     {{int}}  PRIMARY KEY,
    idx     {{int}}  NOT NULL,
    state   {{int}}  NOT NULL,
    attempt {{int}}  NOT NULL,
    node    {{text}} NOT NULL,
    status  {{blob}}
) {{strict}};
