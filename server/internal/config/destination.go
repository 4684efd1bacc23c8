package config

// Destination is a table [notify.NAME].
type Destination struct{}

func (c *Config) completeDestinations() error { return nil }
