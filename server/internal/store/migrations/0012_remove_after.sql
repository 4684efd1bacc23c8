-- How long after its end a plain job or an array is removed, in nanoseconds. 0 leaves that to the server's retention.
ALTER TABLE jobs ADD COLUMN remove_after {{int}} NOT NULL DEFAULT 0;
CREATE INDEX jobs_expiring ON jobs ((ended_at + remove_after)) WHERE remove_after > 0 AND ended_at > 0 AND id IS NOT NULL;
