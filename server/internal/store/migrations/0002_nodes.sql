-- A server that is on its own is the node '', and has no row in nodes or leases.

ALTER TABLE jobs ADD COLUMN needs  {{text}} NOT NULL DEFAULT ''; -- what its node must have: a queue.Needs
ALTER TABLE jobs ADD COLUMN node   {{text}} NOT NULL DEFAULT ''; -- that claimed its latest attempt
ALTER TABLE jobs ADD COLUMN claims {{int}}  NOT NULL DEFAULT 0;  -- counts them, and so fences off earlier claimants
ALTER TABLE attempts ADD COLUMN node {{text}} NOT NULL DEFAULT '';
ALTER TABLE outputs  ADD COLUMN node {{text}} NOT NULL DEFAULT '';

DROP INDEX jobs_ready;
CREATE INDEX jobs_ready ON jobs (pool, owner, needs, reserves, priority DESC, seq) WHERE state = 6 AND waits = 0 AND due = 0 AND size = 0;
CREATE INDEX jobs_stopping ON jobs (node) WHERE state < 4 AND stop_grace IS NOT NULL;
CREATE INDEX outputs_by_node ON outputs (node, seq);

-- Claims leave dead entries at the head of jobs_ready, however long the history behind them is.
{{onPostgres "ALTER TABLE jobs SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, vacuum_index_cleanup = on);"}}

-- Sums over the jobs and members that have not ended, by lane.
CREATE TABLE demands (
    owner     {{text}} NOT NULL,
    pool      {{text}} NOT NULL,
    needs     {{text}} NOT NULL,
    reserves  {{int}}  NOT NULL,
    queued    {{int}}  NOT NULL,
    running   {{int}}  NOT NULL,
    millicpus {{int}}  NOT NULL,
    memory    {{int}}  NOT NULL,
    PRIMARY KEY (owner, pool, needs, reserves)
) {{strictWithoutRowid}};

INSERT INTO demands SELECT owner, pool, '', reserves, COUNT(*) FILTER (WHERE state = 6), COUNT(*) FILTER (WHERE state < 4),
    COALESCE(SUM(millicpus) FILTER (WHERE state < 4), 0), COALESCE(SUM(memory) FILTER (WHERE state < 4), 0)
    FROM jobs WHERE size = 0 AND state NOT IN (4, 5) GROUP BY owner, pool, reserves;
DROP TABLE loads;

-- Sums over what each node has.
CREATE TABLE loads (
    node      {{text}} NOT NULL PRIMARY KEY,
    running   {{int}}  NOT NULL,
    millicpus {{int}}  NOT NULL,
    memory    {{int}}  NOT NULL,
    output    {{int}}  NOT NULL -- of outputs.bytes
) {{strictWithoutRowid}};

INSERT INTO loads SELECT '', COUNT(*), COALESCE(SUM(millicpus), 0), COALESCE(SUM(memory), 0), (SELECT output FROM totals)
    FROM jobs WHERE state < 4 AND size = 0 AND due = 0;
ALTER TABLE totals DROP COLUMN output;

-- The GPUs that running jobs have, by their CDI names.
CREATE TABLE taken_gpus (
    node {{text}} NOT NULL,
    name {{text}} NOT NULL,
    job  {{int}}  NOT NULL,
    PRIMARY KEY (node, name)
) {{strictWithoutRowid}};

INSERT INTO taken_gpus SELECT '', name, job FROM gpus;
DROP TABLE gpus;

CREATE TABLE nodes (
    name     {{text}} NOT NULL PRIMARY KEY,
    identity {{text}} NOT NULL, -- of its state directory; '' if it only serves the API
    drained  {{int}}  NOT NULL DEFAULT 0,
    offer    {{blob}} NOT NULL, -- a job.v1.Node
    offered  {{int}}  NOT NULL  -- when that last changed
) {{strictWithoutRowid}};

-- A node renews its own row without the lock that all other writes take.
CREATE TABLE leases (
    node    {{text}} NOT NULL PRIMARY KEY,
    renewed {{int}}  NOT NULL,
    ready   {{int}}  NOT NULL, -- until when it is given jobs
    ends    {{int}}  NOT NULL  -- 0 once it has been declared expired
) {{strictWithoutRowid}};

-- The removed jobs that a node still has files of.
CREATE TABLE litter (
    node {{text}} NOT NULL,
    job  {{int}}  NOT NULL,
    PRIMARY KEY (node, job)
) {{strictWithoutRowid}};

CREATE INDEX litter_by_job ON litter (job);

-- The attempts that have ended, and that their node has yet to put in the archive, or to count in outputs.
CREATE TABLE unsettled (
    node    {{text}} NOT NULL,
    job     {{int}}  NOT NULL,
    attempt {{int}}  NOT NULL,
    PRIMARY KEY (node, job, attempt)
) {{strictWithoutRowid}};

CREATE INDEX unsettled_by_job ON unsettled (job);

-- The certificates that any node refuses.
CREATE TABLE revocations (
    id {{text}} NOT NULL PRIMARY KEY
) {{strictWithoutRowid}};

-- One row, from the first node's start on.
CREATE TABLE cluster (
    id       {{text}} NOT NULL,
    secret   {{text}} NOT NULL, -- that nodes show each other, beside their certificates
    archived {{int}}  NOT NULL  -- 1 once a node has had --archive
) {{strict}};
