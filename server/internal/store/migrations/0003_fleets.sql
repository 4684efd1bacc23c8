CREATE TABLE fleets (
    pool   {{text}} NOT NULL PRIMARY KEY,
    node   {{text}} NOT NULL, -- that manages it, for as long as that has its lease
    status {{blob}} NOT NULL  -- a job.v1.Fleet, without its instances
) {{strictWithoutRowid}};

-- An instance that has had a job has a row, from the transaction that claims that job.
CREATE TABLE instances (
    pool   {{text}} NOT NULL,
    id     {{text}} NOT NULL,
    record {{blob}} NOT NULL, -- a job.v1.Instance
    retire {{int}}  NOT NULL, -- 1 until its manager has heard that it is to be
    PRIMARY KEY (pool, id)
) {{strictWithoutRowid}};

CREATE INDEX instances_to_retire ON instances (pool) WHERE retire = 1;

-- The slots that claims have been given, until the fleet's manager has heard of their end.
CREATE TABLE holds (
    job      {{int}}  NOT NULL,
    claim    {{int}}  NOT NULL,
    pool     {{text}} NOT NULL,
    instance {{text}} NOT NULL,
    ended    {{int}}  NOT NULL, -- 0, or 1, or 2 if the attempt was lost
    PRIMARY KEY (job, claim)
) {{strictWithoutRowid}};

CREATE INDEX holds_by_pool ON holds (pool, ended);
