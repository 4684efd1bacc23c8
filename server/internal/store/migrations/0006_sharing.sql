ALTER TABLE jobs ADD COLUMN unreserved_memory {{int}} NOT NULL DEFAULT 0; -- its memory limit, unless it reserves that
ALTER TABLE jobs ADD COLUMN timeout           {{int}} NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN deadline          {{int}} NOT NULL DEFAULT 0; -- when that ends, while it runs on a node
ALTER TABLE jobs ADD COLUMN promised          {{int}} NOT NULL DEFAULT 0; -- 1 while it keeps its turn; see placement.Decision
CREATE INDEX jobs_timed ON jobs (deadline) WHERE deadline > 0;

-- A placement.History: what a user's running jobs hold in a pool, and the fading average of that up to the time "at".
CREATE TABLE histories (
    owner            {{text}} NOT NULL,
    pool             {{text}} NOT NULL,
    at               {{int}}  NOT NULL,
    slots            {{real}} NOT NULL,
    millicpus        {{real}} NOT NULL,
    memory           {{real}} NOT NULL,
    gpus             {{real}} NOT NULL,
    recent_slots     {{real}} NOT NULL DEFAULT 0,
    recent_millicpus {{real}} NOT NULL DEFAULT 0,
    recent_memory    {{real}} NOT NULL DEFAULT 0,
    recent_gpus      {{real}} NOT NULL DEFAULT 0,
    PRIMARY KEY (owner, pool)
) {{strictWithoutRowid}};

INSERT INTO histories (owner, pool, at, slots, millicpus, memory, gpus)
    SELECT owner, pool, {{now}}, COUNT(*), SUM(millicpus), SUM(memory), SUM(gpus)
    FROM jobs WHERE state < 4 AND size = 0 GROUP BY owner, pool;

-- Bytes on disk: what a job's last attempt that ended left in its directory, and its inputs. An array's own row has
-- only the inputs, and arrays.file_bytes is the sum over its members.
ALTER TABLE jobs   ADD COLUMN file_bytes  {{int}} NOT NULL DEFAULT 0;
ALTER TABLE jobs   ADD COLUMN input_bytes {{int}} NOT NULL DEFAULT 0;
ALTER TABLE arrays ADD COLUMN file_bytes  {{int}} NOT NULL DEFAULT 0;

-- The sums of jobs.file_bytes and jobs.input_bytes.
CREATE TABLE kept_files (
    owner {{text}} NOT NULL PRIMARY KEY,
    bytes {{int}}  NOT NULL
) {{strictWithoutRowid}};

ALTER TABLE outputs ADD COLUMN owner {{text}} NOT NULL DEFAULT '';
UPDATE outputs SET owner = COALESCE((SELECT owner FROM jobs WHERE jobs.seq = outputs.job), '');
DROP INDEX outputs_by_node;
CREATE INDEX outputs_by_owner ON outputs (node, owner, seq);
CREATE INDEX outputs_long ON outputs (node, owner, seq) WHERE bytes > 16384; -- longer than a queue.OutputTail

-- The sums of outputs.bytes.
CREATE TABLE kept_output (
    owner {{text}} NOT NULL,
    node  {{text}} NOT NULL,
    bytes {{int}}  NOT NULL,
    PRIMARY KEY (owner, node)
) {{strictWithoutRowid}};

INSERT INTO kept_output SELECT owner, node, SUM(bytes) FROM outputs GROUP BY owner, node;
ALTER TABLE loads DROP COLUMN output;

-- The uid of each user whose jobs have had one of their own. A row stays for good, since files may have its uid.
CREATE TABLE private_uids (
    name {{text}} NOT NULL PRIMARY KEY,
    uid  {{int}}  NOT NULL UNIQUE
) {{strictWithoutRowid}};

-- Each attempt that has ended, with a row for each day (in UTC, from 1970) on which it ran. Package ledger has the units.
CREATE TABLE ledger (
    day             {{int}}  NOT NULL,
    job             {{int}}  NOT NULL, -- the seq of the job, or of its array
    id              {{text}} NOT NULL,
    attempt         {{int}}  NOT NULL,
    owner           {{text}} NOT NULL,
    pool            {{text}} NOT NULL,
    started_at      {{int}}  NOT NULL, -- this and ended_at are cut to the day
    ended_at        {{int}}  NOT NULL,
    attempts        {{int}}  NOT NULL, -- 1 on the attempt's last day
    wall            {{real}} NOT NULL,
    cpu             {{real}} NOT NULL,
    memory          {{real}} NOT NULL,
    gpu             {{real}} NOT NULL,
    reserved_cpu    {{real}} NOT NULL,
    reserved_memory {{real}} NOT NULL,
    unused_cpu      {{real}} NOT NULL,
    unused_memory   {{real}} NOT NULL
) {{strict}};

CREATE INDEX ledger_by_day ON ledger (day);

-- The labels of the jobs in the ledger.
CREATE TABLE ledger_labels (
    job   {{int}}  NOT NULL,
    name  {{text}} NOT NULL,
    value {{text}} NOT NULL,
    PRIMARY KEY (job, name)
) {{strictWithoutRowid}};

-- Sums over the ledger. Each of its rows counts once under the label '', and once under each label of its job.
CREATE TABLE ledger_days (
    label           {{text}} NOT NULL,
    day             {{int}}  NOT NULL,
    owner           {{text}} NOT NULL,
    pool            {{text}} NOT NULL,
    value           {{text}} NOT NULL,
    attempts        {{int}}  NOT NULL,
    wall            {{real}} NOT NULL,
    cpu             {{real}} NOT NULL,
    memory          {{real}} NOT NULL,
    gpu             {{real}} NOT NULL,
    reserved_cpu    {{real}} NOT NULL,
    reserved_memory {{real}} NOT NULL,
    unused_cpu      {{real}} NOT NULL,
    unused_memory   {{real}} NOT NULL,
    PRIMARY KEY (label, day, owner, pool, value)
) {{strictWithoutRowid}};
