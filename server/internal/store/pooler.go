package store

import (
	"context"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ErrPooler is the error for a database whose connections do not each keep one session.
var ErrPooler = errors.New("the database is behind a pooler in transaction mode or statement mode, which breaks LISTEN and advisory locks; " +
	"connect directly, or set PgBouncer's pool_mode to session")

// checkSessions refuses a pooler that shares the server's sessions among its clients.
//
// Behind such a pooler, two connections that take turns meet the same session, or one of them meets several.
func checkSessions(ctx context.Context, config *pgx.ConnConfig) error {
	const turns = 4
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var conns [2]*pgconn.PgConn
	for i := range conns {
		conn, err := pgconn.ConnectConfig(ctx, &config.Config)
		if err != nil {
			return classifyAtStart(err)
		}
		defer conn.Close(ctx)
		conns[i] = conn
	}
	var first [2]string
	for turn := range turns * len(conns) {
		i := turn % len(conns)
		results, err := conns[i].Exec(ctx, `SELECT pg_backend_pid()`).ReadAll()
		if err != nil {
			return classifyAtStart(err)
		}
		session := string(results[0].Rows[0][0])
		if session == strconv.Itoa(int(conns[i].PID())) { // a pooler makes up the pid that it announces
			return nil
		}
		if turn < len(conns) {
			first[i] = session
		}
		if session != first[i] || first[0] == first[1] {
			return ErrPooler
		}
	}
	return nil
}
