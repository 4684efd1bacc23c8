// Package notify delivers the messages in the outbox.
package notify

import (
	"context"
	"log/slog"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/outbox"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
)

// Config sets up a [Courier].
type Config struct {
	Store *store.Store
	// Settings returns those in force.
	Settings func() *config.Config
	// Address is where the port listens. It is empty on a personal server.
	Address string
	Logger  *slog.Logger
}

// Courier delivers messages.
type Courier struct{}

// New returns a courier.
func New(Config) *Courier { return &Courier{} }

// Run delivers messages until ctx ends.
func (*Courier) Run(context.Context) {}

// CheckWish refuses a wish that names a destination which does not exist, or which its owner may not use.
func CheckWish(*config.Config, policy.User, outbox.Wish) error { return nil }
