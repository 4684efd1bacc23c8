package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"

	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrations embed.FS

// backfills holds what follows a migration's file, by its version.
var backfills = map[int]func(context.Context, *sql.Tx) error{4: fillArrayUsage, 7: fillNames}

// migrate brings a database to the latest version.
func migrate(ctx context.Context, db *sql.DB, kind goose.Dialect, d *dialect) error {
	provider, err := newProvider(db, kind, d)
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return err
	}
	found, known, err := provider.GetVersions(ctx)
	if err == nil && found > known {
		return fmt.Errorf("a newer release wrote it: its version is %d, and this release knows %d", found, known)
	}
	return err
}

// newProvider returns a goose provider with one migration for each file, rendered in a dialect.
func newProvider(db *sql.DB, kind goose.Dialect, d *dialect) (*goose.Provider, error) {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return nil, err
	}
	var steps []*goose.Migration
	for i, file := range files {
		steps = append(steps, goose.NewGoMigration(int64(i+1), &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			text, err := migrations.ReadFile("migrations/" + file.Name())
			if err != nil {
				return err
			}
			if _, err := tx.ExecContext(ctx, d.render(string(text))); err != nil {
				return err
			}
			if backfill := backfills[i+1]; backfill != nil {
				return backfill(ctx, tx)
			}
			return nil
		}}, nil))
	}
	return goose.NewProvider(kind, db, nil, goose.WithGoMigrations(steps...))
}
