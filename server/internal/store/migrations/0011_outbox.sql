-- The notifications that have yet to be delivered.
CREATE TABLE outbox (
    id          {{text}} NOT NULL PRIMARY KEY,
    destination {{text}} NOT NULL,
    address     {{text}} NOT NULL, -- that followed the destination's name, if any
    created_at  {{int}}  NOT NULL,
    due         {{int}}  NOT NULL,
    tries       {{int}}  NOT NULL,
    problem     {{text}} NOT NULL, -- of the last try
    message     {{blob}} NOT NULL  -- a job.v1.Notification
) {{strict}};

CREATE INDEX outbox_due ON outbox (destination, due);
