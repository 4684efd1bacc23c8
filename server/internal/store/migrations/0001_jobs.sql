-- +goose Up
CREATE TABLE jobs (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT, -- the order of submission
    id         TEXT    NOT NULL UNIQUE,
    owner      TEXT    NOT NULL,
    pool       TEXT    NOT NULL,
    created_at INTEGER NOT NULL, -- Unix nanoseconds
    attempt    INTEGER NOT NULL, -- the latest
    state      INTEGER NOT NULL, -- that attempt's job.v1.JobState
    request    BLOB    NOT NULL  -- a job.v1.RunJobRequest
) STRICT;

CREATE INDEX jobs_by_state ON jobs (state, pool, seq);
CREATE INDEX jobs_by_owner ON jobs (owner, seq);

-- An attempt has its row from the moment that it is queued.
CREATE TABLE attempts (
    job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    number  INTEGER NOT NULL,
    boot_id TEXT    NOT NULL DEFAULT '', -- of the machine, when the attempt was claimed
    status  BLOB    NOT NULL,            -- a job.v1.JobStatus
    PRIMARY KEY (job, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE users (
    name  TEXT NOT NULL PRIMARY KEY,
    entry BLOB NOT NULL -- a job.v1.Policy
) STRICT;

-- Counts of each owner's jobs, kept in step with the rows of jobs.
CREATE TABLE owners (
    name   TEXT    NOT NULL PRIMARY KEY,
    queued INTEGER NOT NULL
) STRICT;
