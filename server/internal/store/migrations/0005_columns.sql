-- due was also the end of a consumer's lease. Now it is only the end of a delay.
ALTER TABLE jobs ADD COLUMN lease_end {{int}} NOT NULL DEFAULT 0; -- set while a consumer has the job
UPDATE jobs SET lease_end = due, due = 0 WHERE due > 0 AND state < 4;
CREATE INDEX jobs_leased ON jobs (lease_end) WHERE lease_end > 0;

-- boot_id also said whether a job had ever been claimed, and whether it was running when a backup was made.
ALTER TABLE jobs ADD COLUMN in_backup {{int}} NOT NULL DEFAULT 0; -- 1 in a backup, until the job's next claim
UPDATE jobs SET claims = 1 WHERE claims = 0 AND boot_id != '';
UPDATE jobs SET in_backup = 1, boot_id = '' WHERE boot_id = 'a copy';

ALTER TABLE litter RENAME TO garbage;
DROP INDEX litter_by_job;
CREATE INDEX garbage_by_job ON garbage (job);

ALTER TABLE holds RENAME TO assignments;
DROP INDEX holds_by_pool;
CREATE INDEX assignments_by_pool ON assignments (pool, ended);
