CREATE TABLE secrets (
    owner      {{text}} NOT NULL,
    name       {{text}} NOT NULL,
    updated_at {{int}}  NOT NULL,
    recipient  {{text}} NOT NULL, -- the public half of the key; all rows have the same
    padding    {{blob}} NOT NULL, -- see store.Padding
    sealed     {{blob}} NOT NULL,
    PRIMARY KEY (owner, name)
) {{strict}};
