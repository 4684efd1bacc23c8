// Package pgtest gives tests a PostgreSQL server of their own.
package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jobd/jobd/e2e/testenv"
)

// memoryDir is where a sync costs nothing.
const memoryDir = "/dev/shm"

// Server is a PostgreSQL that listens only on a socket in its directory.
type Server struct {
	dir     string
	process *exec.Cmd
}

// Start makes a server in a new directory beneath parent. It is for a package directly beneath server/internal.
func Start(parent string, flags ...string) (s *Server, err error) {
	s = &Server{}
	s.dir, err = os.MkdirTemp(parent, "jobd-postgres")
	if err != nil {
		return nil, err
	}
	server := exec.Command("../../../e2e/postgres", append([]string{s.dir}, flags...)...)
	if err := server.Start(); err != nil {
		return nil, err
	}
	s.process = server
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err = s.exec(`SELECT`)
		if err == nil || time.Now().After(deadline) {
			return s, err
		}
	}
}

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://jobd@/%s?host=%s", database, s.dir)
}

func (s *Server) exec(statement string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

// Database returns the URL of a new one.
func (s *Server) Database(t testing.TB) string {
	name := "test" + strings.ToLower(rand.Text())
	if err := s.exec(`CREATE DATABASE ` + name); err != nil {
		t.Fatal(err)
	}
	return s.url(name)
}

// Stop ends the server, and removes its files.
func (s *Server) Stop() {
	_ = s.process.Process.Signal(syscall.SIGQUIT)
	_ = s.process.Wait()
	_ = os.RemoveAll(s.dir)
}

var (
	shared *Server
	start  = sync.OnceValue(func() (err error) {
		shared, err = Start(memoryDir)
		return err
	})
)

// Need skips a test that needs PostgreSQL, unless it can run.
func Need(t testing.TB) {
	t.Helper()
	_, err := exec.LookPath("psql")
	testenv.Need(t, err == nil, "PostgreSQL")
}

// Database returns the URL of a new one, on a server that lasts until [Main] returns.
func Database(t testing.TB) string {
	Need(t)
	if err := start(); err != nil {
		t.Fatal(err)
	}
	return shared.Database(t)
}

// Main is the TestMain of a package that calls [Database].
func Main(m *testing.M) {
	m.Run()
	if shared != nil {
		shared.Stop()
	}
}

// Each runs a test once for each kind of store. Its URL is empty for SQLite.
func Each(t *testing.T, test func(t *testing.T, url string)) {
	t.Run("sqlite", func(t *testing.T) { test(t, "") })
	t.Run("postgres", func(t *testing.T) { test(t, Database(t)) })
}
