-- An array's arguments as a placeholder.Template, in a job.v1.RunJobRequest. NULL for any other job, and for an
-- array from before version 4.
ALTER TABLE requests ADD COLUMN template {{blob}};
-- A job.v1.Job with only its input_sources, or NULL if it has none.
ALTER TABLE requests ADD COLUMN sources {{blob}};
-- 1 for a retry that has only some of the members of the array that it goes back to.
ALTER TABLE requests ADD COLUMN partial {{int}}  NOT NULL DEFAULT 0;
-- The job's variables, in a job.v1.RunJobRequest, or NULL if request has all of it. See store.Padding.
ALTER TABLE requests ADD COLUMN padding {{blob}};
ALTER TABLE requests ADD COLUMN env {{blob}};

WITH RECURSIVE parts (seq, id) AS (
    SELECT j.seq, j.id FROM requests r JOIN jobs j ON j.seq = r.job
        WHERE r.retry_of LIKE '%.%' OR j.size < (SELECT old.size FROM jobs old WHERE old.id = r.retry_of)
    UNION SELECT j.seq, j.id FROM parts JOIN requests r ON r.retry_of = parts.id JOIN jobs j ON j.seq = r.job
)
UPDATE requests SET partial = 1 WHERE job IN (SELECT seq FROM parts);

-- The job.v1.Usage of the members that have ended, for each array that has any. Times are in nanoseconds.
CREATE TABLE array_usage (
    job            {{int}}  PRIMARY KEY,
    cpu_time       {{int}}  NOT NULL,
    throttled_time {{int}}  NOT NULL,
    io_read        {{int}}  NOT NULL,
    io_write       {{int}}  NOT NULL,
    received       {{int}}  NOT NULL,
    sent           {{int}}  NOT NULL,
    untraced       {{int}}  NOT NULL, -- how many have no count of their network bytes
    peak_memory    {{int}}  NOT NULL, -- this and peak_cache are the largest member's
    peak_cache     {{int}}  NOT NULL
) {{strict}};

ALTER TABLE totals  ADD COLUMN restored {{int}}  NOT NULL DEFAULT 0;  -- 1 in a backup, until a server has paused its pools
ALTER TABLE pools   ADD COLUMN restored {{int}}  NOT NULL DEFAULT 0;  -- 1 from then until an admin resumes the pool
ALTER TABLE cluster ADD COLUMN oids     {{text}} NOT NULL DEFAULT ''; -- of the database and of jobs, which restoring a dump changes
