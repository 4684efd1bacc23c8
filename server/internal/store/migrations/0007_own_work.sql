-- A short name for a plain job or an array. It is NULL for a member.
ALTER TABLE jobs   ADD COLUMN number      {{int}};
ALTER TABLE totals ADD COLUMN last_number {{int}} NOT NULL DEFAULT 0;
UPDATE jobs SET number = counted.n
    FROM (SELECT seq, ROW_NUMBER() OVER (ORDER BY seq) AS n FROM jobs WHERE id IS NOT NULL) counted WHERE jobs.seq = counted.seq;
UPDATE totals SET last_number = (SELECT COUNT(*) FROM jobs WHERE id IS NOT NULL);
CREATE UNIQUE INDEX jobs_by_number ON jobs (number) WHERE number IS NOT NULL;

ALTER TABLE requests ADD COLUMN name     {{text}} NOT NULL DEFAULT ''; -- see store.StoredName
ALTER TABLE requests ADD COLUMN revision {{int}}  NOT NULL DEFAULT 0;  -- counts the job's edits
CREATE INDEX requests_by_name ON requests (owner, name, job) WHERE name != '';

ALTER TABLE jobs ADD COLUMN held      {{int}}  NOT NULL DEFAULT 0;  -- 1 from a user's pause until their resume
ALTER TABLE jobs ADD COLUMN paused    {{int}}  NOT NULL DEFAULT 0;  -- 1 while its processes are frozen
ALTER TABLE jobs ADD COLUMN lift      {{int}}  NOT NULL DEFAULT 0;  -- see placement.Job
ALTER TABLE jobs ADD COLUMN job_group {{text}} NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN gated     {{int}}  NOT NULL DEFAULT 0;  -- 1 until it is its turn in its group
ALTER TABLE jobs ADD COLUMN cells     {{text}} NOT NULL DEFAULT ''; -- a sweep's member's values, as a JSON array

DROP INDEX jobs_ready;
CREATE INDEX jobs_ready ON jobs (pool, owner, needs, reserves, lift DESC, priority DESC, seq)
    WHERE state = 6 AND waits = 0 AND due = 0 AND size = 0 AND held = 0 AND gated = 0;
DROP INDEX members_held;
CREATE INDEX members_unreleased ON jobs (seq) WHERE idx IS NOT NULL AND waits > 0 AND due = 0 AND held = 0;
CREATE INDEX jobs_held ON jobs (seq) WHERE held = 1 AND ended_at = 0;
CREATE INDEX jobs_pausing ON jobs (node) WHERE state < 4 AND size = 0 AND held != paused;
CREATE INDEX groups_in_line ON jobs (owner, job_group, lift DESC, priority DESC, seq)
    WHERE job_group != '' AND state = 6 AND size = 0 AND waits = 0 AND held = 0 AND (due = 0 OR claims > 0);
CREATE INDEX groups_unended ON jobs (owner, job_group, gated, state) WHERE job_group != '' AND size = 0 AND ended_at = 0;

-- A group that has no row runs one job at a time.
CREATE TABLE job_groups (
    owner    {{text}} NOT NULL,
    name     {{text}} NOT NULL,
    parallel {{int}}  NOT NULL,
    PRIMARY KEY (owner, name)
) {{strictWithoutRowid}};

-- The entry's local_account, or NULL.
ALTER TABLE users ADD COLUMN local_account {{text}};
CREATE UNIQUE INDEX users_by_account ON users (local_account) WHERE local_account IS NOT NULL;
