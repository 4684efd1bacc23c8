-- The notifications that have yet to be delivered. Times are Unix nanoseconds, by the database's clock.
CREATE TABLE outbox (
    id          {{text}} NOT NULL PRIMARY KEY,
    destination {{text}} NOT NULL,
    address     {{text}} NOT NULL, -- that followed the destination's name, if any
    created_at  {{int}}  NOT NULL,
    due         {{int}}  NOT NULL, -- when it may be tried; for a leased row, the lease's end
    holder      {{text}} NOT NULL, -- the node that has leased it, if any
    retrying    {{int}}  NOT NULL, -- 1 once a try has failed
    tries       {{int}}  NOT NULL, -- that have failed
    tried_at    {{int}}  NOT NULL, -- when the last of those did
    problem     {{text}} NOT NULL, -- and why
    message     {{blob}} NOT NULL  -- a job.v1.Notification
) {{strict}};

CREATE INDEX outbox_due ON outbox (destination, retrying, due);
CREATE INDEX outbox_age ON outbox (created_at);
