-- Times are Unix nanoseconds, and 0 is none. A state is a job.v1.JobState: 1 to 3 are running, 4
-- and 5 final, and 6 is queued.

-- A row is a plain job, an array, or a member of one. An array's members follow it directly, by index.
CREATE TABLE jobs (
    seq        {{int}}  PRIMARY KEY, -- the order of submission: created_at, or later if that was taken
    root       {{int}}  NOT NULL,    -- its array's seq, or else its own
    id         {{text}},                -- NULL for a member, and while the job is being removed
    idx        {{int}},             -- NULL unless it is a member
    item       {{text}} NOT NULL DEFAULT '',
    size       {{int}}  NOT NULL DEFAULT 0, -- of an array
    owner      {{text}} NOT NULL,
    pool       {{text}} NOT NULL,
    created_at {{int}}  NOT NULL,
    priority   {{int}}  NOT NULL,
    millicpus  {{int}}  NOT NULL, -- this and memory are reserved while it runs
    memory     {{int}}  NOT NULL,
    gpus       {{int}}  NOT NULL,
    reserves   {{int}}  NOT NULL, -- its lane: 2 if gpus is above 0, and else 1 if either of the others is

    state      {{int}}  NOT NULL DEFAULT 6,
    attempt    {{int}}  NOT NULL DEFAULT 1,
    status     {{blob}},                       -- the rest of that attempt's job.v1.JobStatus
    waits      {{int}}  NOT NULL,           -- jobs that it waits for; for a member, 1 until its array lets it go
    due        {{int}}  NOT NULL DEFAULT 0, -- when its delay ends or, if it is running, its lease
    failures   {{int}}  NOT NULL DEFAULT 0, -- retries used
    boot_id    {{text}} NOT NULL DEFAULT '', -- of the machine, when the job was last claimed
    stop_grace {{int}},                    -- set once it has been asked to stop
    failed     {{int}}  NOT NULL DEFAULT 0, -- 1 if it is final and did not succeed; 2 if its array gave up on it
    ended_at   {{int}}  NOT NULL DEFAULT 0
) {{strict}};

CREATE UNIQUE INDEX jobs_by_id ON jobs (id) WHERE id IS NOT NULL;
CREATE INDEX jobs_listed ON jobs (seq) WHERE id IS NOT NULL;
CREATE INDEX jobs_by_owner ON jobs (owner, seq) WHERE id IS NOT NULL;
CREATE INDEX jobs_by_pool ON jobs (pool, seq) WHERE id IS NOT NULL;
CREATE INDEX jobs_by_state ON jobs (state, seq) WHERE id IS NOT NULL;
CREATE INDEX jobs_failed ON jobs (seq) WHERE id IS NOT NULL AND failed > 0;
CREATE INDEX jobs_ended ON jobs (ended_at) WHERE id IS NOT NULL AND ended_at > 0;
CREATE INDEX jobs_ready ON jobs (pool, owner, reserves, priority DESC, seq) WHERE state = 6 AND waits = 0 AND due = 0 AND size = 0;
CREATE INDEX jobs_running ON jobs (seq) WHERE state < 4 AND size = 0;
CREATE INDEX jobs_due ON jobs (due) WHERE due > 0;
CREATE INDEX members ON jobs (root, idx) WHERE idx IS NOT NULL;
CREATE INDEX members_held ON jobs (seq) WHERE idx IS NOT NULL AND waits > 0 AND due = 0;

CREATE TABLE requests (
    job         {{int}}  PRIMARY KEY,
    owner       {{text}} NOT NULL,
    key         {{text}},
    fingerprint {{blob}},
    retry_of    {{text}},
    restores    {{text}},          -- the id of the job whose checkpoint it goes on from
    brief       {{blob}} NOT NULL, -- the few fields of request that scheduling needs
    text        {{text}} NOT NULL, -- the start of its name and command, in lower case, for searches
    request     {{blob}} NOT NULL  -- a job.v1.RunJobRequest
) {{strict}};

CREATE UNIQUE INDEX requests_by_key ON requests (owner, key) WHERE key IS NOT NULL;
CREATE INDEX successors ON requests (COALESCE(retry_of, restores), job) WHERE COALESCE(retry_of, restores) IS NOT NULL;

-- Counts of an array's members.
CREATE TABLE arrays (
    job       {{int}}  PRIMARY KEY,
    free      {{int}}  NOT NULL, -- how many more it may let go
    tolerance {{int}}  NOT NULL, -- how many failures make it give up; 0 is never
    running   {{int}}  NOT NULL DEFAULT 0,
    succeeded {{int}}  NOT NULL DEFAULT 0,
    failed    {{int}}  NOT NULL DEFAULT 0
) {{strict}};

-- The attempts before a job's latest.
CREATE TABLE attempts (
    job    {{int}}  NOT NULL,
    number {{int}}  NOT NULL,
    status {{blob}} NOT NULL, -- a job.v1.JobStatus
    PRIMARY KEY (job, number)
) {{strictWithoutRowid}};

-- What each job that has not ended depends on, and the files that a checkpoint needs.
CREATE TABLE dependencies (
    prior   {{int}}  NOT NULL,
    job     {{int}}  NOT NULL,
    success {{int}}  NOT NULL, -- 1 if prior must succeed
    files   {{int}}  NOT NULL, -- 1 if the job reads prior's files
    PRIMARY KEY (prior, job)
) {{strictWithoutRowid}};

CREATE INDEX dependencies_by_job ON dependencies (job);

CREATE TABLE labels (
    name  {{text}} NOT NULL,
    value {{text}} NOT NULL,
    job   {{int}}  NOT NULL,
    PRIMARY KEY (name, value, job)
) {{strictWithoutRowid}};

CREATE INDEX labels_by_job ON labels (job);

-- Sums over the jobs and members that have not ended.
CREATE TABLE loads (
    owner     {{text}} NOT NULL,
    pool      {{text}} NOT NULL,
    queued    {{int}}  NOT NULL,
    running   {{int}}  NOT NULL,
    millicpus {{int}}  NOT NULL,
    memory    {{int}}  NOT NULL,
    want_gpus {{int}}  NOT NULL, -- how many of the queued do
    PRIMARY KEY (owner, pool)
) {{strictWithoutRowid}};

-- The GPUs that running jobs have, by their CDI names.
CREATE TABLE gpus (
    name {{text}} NOT NULL PRIMARY KEY,
    job  {{int}}  NOT NULL
) {{strictWithoutRowid}};

CREATE TABLE pools (
    name         {{text}} NOT NULL PRIMARY KEY,
    paused       {{int}}  NOT NULL DEFAULT 0,
    slots        {{int}}  NOT NULL DEFAULT 0, -- in force while the config still has config_slots
    config_slots {{int}}  NOT NULL DEFAULT 0,
    head         {{int}}  NOT NULL DEFAULT 0  -- the job that was last shown to an outside consumer
) {{strictWithoutRowid}};

-- The latest changes of state, for watchers.
CREATE TABLE events (
    seq     {{int}}  PRIMARY KEY,
    id      {{text}} NOT NULL, -- a member's is its array's
    idx     {{int}},
    owner   {{text}} NOT NULL,
    state   {{int}}  NOT NULL, -- 0 for a removal
    attempt {{int}}  NOT NULL
) {{strict}};

-- The attempts that have ended and still have output on disk, in the order of their ending.
CREATE TABLE outputs (
    seq     {{int}}  PRIMARY KEY,
    job     {{int}}  NOT NULL,
    attempt {{int}}  NOT NULL,
    bytes   {{int}}  NOT NULL
) {{strict}};

CREATE INDEX outputs_by_job ON outputs (job);

-- Jobs that are no longer shown, and whose files and rows have yet to go.
CREATE TABLE removals (
    job {{int}}  PRIMARY KEY,
    id  {{text}} NOT NULL
) {{strict}};

CREATE TABLE totals (
    output {{int}}  NOT NULL, -- the sum of outputs.bytes
    skew   {{int}}  NOT NULL  -- the most by which a job's seq has been ahead of its created_at
) {{strict}};

INSERT INTO totals VALUES (0, 0);

CREATE TABLE users (
    name  {{text}} NOT NULL PRIMARY KEY,
    entry {{blob}} NOT NULL -- a job.v1.Policy
) {{strict}};
