package overssh

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/pkg/sftp"

	"github.com/jobd/jobd/worker/internal/target"
)

// removeTwice answers a removal as a server does whose first answer was lost with the link: the file is already gone.
type removeTwice struct{ sftp.FileCmder }

func (r removeTwice) Filecmd(request *sftp.Request) error {
	if request.Method == "Remove" {
		_ = r.FileCmder.Filecmd(request)
	}
	return r.FileCmder.Filecmd(request)
}

// connectInMemory returns a connection that has only SFTP.
func connectInMemory(t *testing.T, handlers sftp.Handlers) *conn {
	ours, theirs := net.Pipe()
	go sftp.NewRequestServer(theirs, handlers).Serve()
	client, err := sftp.NewClientPipe(ours, ours)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return &conn{Client: client}
}

func TestARepeatedRemovalOfThePulseDoesNotLoseTheJob(t *testing.T) {
	handlers := sftp.InMemHandler()
	handlers.FileCmd = removeTwice{handlers.FileCmd}
	c := connectInMemory(t, handlers)
	s := &session{link: newLink(target.Host{}, time.Hour), dir: "/job"}
	s.LostAfter = time.Hour
	s.conn = c
	if err := errors.Join(c.Mkdir(s.dir), c.writeFile(s.path("pulse"), strings.NewReader(""))); err != nil {
		t.Fatal(err)
	}

	s.tasks.Go(func() { s.watch(t.Context()) })
	pulseGone := func(l listing) bool { return l.sizes != nil && !l.has("pulse") }
	if _, err := s.await(t.Context(), pulseGone); err != nil {
		t.Errorf("the watch ended: %v", err)
	}

	if err := c.RemoveDirectory(s.dir); err != nil { // which ends the watch
		t.Fatal(err)
	}
	s.tasks.Wait()
}
