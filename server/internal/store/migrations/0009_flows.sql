ALTER TABLE totals ADD COLUMN last_flow_run {{int}} NOT NULL DEFAULT 0;

CREATE TABLE flow_runs (
    number      {{int}}  PRIMARY KEY,
    owner       {{text}} NOT NULL,
    name        {{text}} NOT NULL,
    key         {{text}},
    fingerprint {{blob}},          -- of the request that had the key
    schedule    {{text}} NOT NULL,
    created_at  {{int}}  NOT NULL,
    ended_at    {{int}}  NOT NULL,
    steps       {{int}}  NOT NULL,
    reused      {{int}}  NOT NULL,
    unended     {{int}}  NOT NULL,
    failed_step {{text}} NOT NULL, -- the first
    failure     {{blob}},          -- that step's job, as a job.v1.Job with only its id, number and status
    provisional {{int}}  NOT NULL, -- 1 while no step has failed but those that were ended in the queue
    notify      {{blob}} NOT NULL  -- a job.v1.Flow with only notify and notify_on
) {{strict}};

CREATE INDEX flow_runs_by_owner ON flow_runs (owner, number);
CREATE INDEX flow_runs_by_name ON flow_runs (owner, name, number);
CREATE UNIQUE INDEX flow_runs_by_key ON flow_runs (owner, key) WHERE key IS NOT NULL;

CREATE TABLE flow_steps (
    run      {{int}}  NOT NULL,
    position {{int}}  NOT NULL,
    owner    {{text}} NOT NULL,
    flow     {{text}} NOT NULL,
    schedule {{text}} NOT NULL, -- its run's; each schedule has a history of its own
    name     {{text}} NOT NULL,
    job      {{int}}  NOT NULL, -- 0 once it has been removed
    used     {{int}}  NOT NULL, -- when the run took the job, in the order of jobs.seq
    latest   {{int}}  NOT NULL, -- 1 until a later run of the flow has the step
    may_skip {{int}}  NOT NULL, -- see queue.StepSpec
    record   {{blob}} NOT NULL, -- the parts of a job.v1.FlowRunStep that never change
    PRIMARY KEY (run, position)
) {{strictWithoutRowid}};

CREATE INDEX flow_steps_by_job ON flow_steps (job, run) WHERE job > 0;
CREATE INDEX flow_steps_kept ON flow_steps (run) WHERE job > 0;
CREATE INDEX flow_steps_latest ON flow_steps (owner, flow, schedule, name) WHERE latest = 1;
CREATE INDEX flow_steps_by_name ON flow_steps (owner, name, used) WHERE latest = 1;

ALTER TABLE jobs ADD COLUMN flow_run {{int}} NOT NULL DEFAULT 0; -- that made it; a member has 0

CREATE TABLE schedules (
    id          {{text}} NOT NULL PRIMARY KEY,
    owner       {{text}} NOT NULL,
    name        {{text}} NOT NULL,
    next_due    {{int}}  NOT NULL, -- 0 while it is paused
    version     {{int}}  NOT NULL, -- counts its changes and runs, and so lets only one node act on a due time
    pruning     {{int}}  NOT NULL, -- 1 while it may have, or come to have, more ended runs than it keeps
    inputs      {{text}} NOT NULL, -- the id under which its input files are kept, or ''
    input_bytes {{int}}  NOT NULL,
    settings    {{blob}} NOT NULL, -- a job.v1.Schedule without its job or flow
    padding     {{blob}} NOT NULL, -- see store.Padding
    work        {{blob}} NOT NULL  -- a job.v1.Schedule with only its job or flow
) {{strict}};

CREATE UNIQUE INDEX schedules_by_name ON schedules (owner, name);
CREATE INDEX schedules_due ON schedules (next_due) WHERE next_due > 0;
CREATE INDEX schedules_pruning ON schedules (id) WHERE pruning = 1;
CREATE INDEX schedules_by_inputs ON schedules (inputs) WHERE inputs != '';

CREATE TABLE schedule_runs (
    schedule {{text}} NOT NULL,
    version  {{int}}  NOT NULL, -- the schedule's, once this was recorded
    kind     {{int}}  NOT NULL, -- a job.v1.ScheduleRun.Kind
    going    {{int}}  NOT NULL, -- 1 for a run that has not been seen to end
    record   {{blob}} NOT NULL, -- the parts of a job.v1.ScheduleRun that never change
    PRIMARY KEY (schedule, version)
) {{strictWithoutRowid}};
