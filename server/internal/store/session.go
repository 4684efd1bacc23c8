package store

import (
	"context"
	"database/sql"
	"iter"
	"sync"

	"google.golang.org/protobuf/proto"
)

// pool is some connections, with the statements that have been prepared on them.
type pool struct {
	db         *sql.DB
	statements sync.Map      // of *sql.Stmt, by text
	searches   chan struct{} // holds a value for each, so that they leave connections for quick reads
}

// Session runs statements until one fails, and keeps that error. From then on they find and change
// nothing, so its user need look only once, at the end.
type Session struct {
	pool    *pool
	err     error
	changed bool
}

// Read returns a session whose statements each see all that has been committed.
func (s *Store) Read() *Session { return &Session{pool: s.reader} }

// Err returns the first error.
func (s *Session) Err() error { return s.err }

// Fail gives the session an error, unless that is nil or it has one. It reports whether it now has one.
func (s *Session) Fail(err error) bool {
	if s.err == nil {
		s.err = err
	}
	return s.err != nil
}

func (s *Session) prepare(query string) *sql.Stmt {
	if s.err != nil {
		return nil
	} else if known, ok := s.pool.statements.Load(query); ok {
		return known.(*sql.Stmt)
	}
	statement, err := s.pool.db.Prepare(query) // it is closed with the database
	if s.Fail(err) {
		return nil
	}
	s.pool.statements.Store(query, statement)
	return statement
}

// Exec runs a statement, and returns how many rows it changed.
func (s *Session) Exec(query string, args ...any) int64 {
	statement := s.prepare(query) //nolint:sqlclosecheck // it is kept
	if statement == nil {
		return 0
	}
	result, err := statement.Exec(args...)
	if s.Fail(err) {
		return 0
	}
	count, _ := result.RowsAffected() // SQLite always knows
	s.changed = s.changed || count > 0
	return count
}

// Row is one row of a result.
type Row struct {
	session *Session
	rows    *sql.Rows
	only    bool // it has yet to be fetched, and no more are wanted
}

// Scan copies the row's columns, and reports whether there was a row.
func (r Row) Scan(into ...any) bool {
	if r.rows == nil {
		return false
	} else if r.only {
		defer r.rows.Close()
		if !r.rows.Next() {
			r.session.Fail(r.rows.Err())
			return false
		}
	}
	return !r.session.Fail(r.rows.Scan(into...))
}

func (s *Session) query(query string, args []any) *sql.Rows {
	statement := s.prepare(query) //nolint:sqlclosecheck // it is kept
	if statement == nil {
		return nil
	}
	rows, err := statement.Query(args...)
	s.Fail(err)
	return rows
}

// Get returns the first row of a query, which must be scanned before the session is used again.
func (s *Session) Get(query string, args ...any) Row {
	return Row{s, s.query(query, args), true} //nolint:rowserrcheck // Scan does
}

// Rows yields the rows of a query. The session must not be used meanwhile.
func (s *Session) Rows(query string, args ...any) iter.Seq[Row] {
	return s.each(func() *sql.Rows { return s.query(query, args) })
}

// Search is Rows for a query that is put together for one use, and may take long.
func (s *Session) Search(ctx context.Context, query string, args ...any) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		select {
		case s.pool.searches <- struct{}{}:
			defer func() { <-s.pool.searches }()
		case <-ctx.Done(): // which the query then reports
		}
		s.each(func() *sql.Rows {
			rows, err := s.pool.db.QueryContext(ctx, query, args...)
			s.Fail(err)
			return rows
		})(yield)
	}
}

func (s *Session) each(open func() *sql.Rows) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		rows := open()
		if rows == nil {
			return
		}
		defer rows.Close()
		for more := true; more && s.err == nil && rows.Next(); {
			more = yield(Row{session: s, rows: rows})
		}
		s.Fail(rows.Err())
	}
}

// Column returns the values of a query that has one column.
func Column[T any](s *Session, query string, args ...any) (values []T) {
	for row := range s.Rows(query, args...) {
		var value T
		row.Scan(&value)
		values = append(values, value)
	}
	return values
}

// Encode returns a message as it is stored.
func (s *Session) Encode(message proto.Message) []byte {
	data, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, message)
	s.Fail(err)
	return data
}
