package worker_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/remote"
)

// dockerd is a real one, with the image busybox. It listens on a socket, and with TLS on its own loopback.
type dockerd struct {
	remote.Engine
	dir   string
	ca    issued
	crash func() // ends it, and its containers
	api   *client.Client
	users int // guarded by shared
}

var shared struct {
	sync.Mutex
	*dockerd
}

func init() {
	worker.AtEnd = append(worker.AtEnd, func() {
		if shared.dockerd != nil {
			shared.remove()
		}
	})
}

// sharedDockerd returns the one that tests have in common. Whenever none uses it, it must be empty.
func sharedDockerd(t *testing.T) *dockerd {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.dockerd == nil {
		shared.dockerd = newDockerd(t)
	}
	d := shared.dockerd
	d.users++
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		if d.users--; d.users == 0 {
			d.expectEmpty(t)
		}
	})
	return d
}

func newDockerd(t *testing.T) *dockerd {
	t.Helper()
	_, err := os.Stat("/usr/sbin/dockerd")
	worker.Need(t, err)
	tree := worker.Busybox(t)
	d := &dockerd{dir: must(os.MkdirTemp("", "dockerd")), ca: issue(nil)}
	d.Address = "unix://" + d.dir + "/docker.sock"
	d.api = must(client.New(client.WithHost(d.Address)))
	own := issue(&d.ca, "localhost")
	for name, text := range map[string][]byte{"ca": d.ca.cert, "cert": own.cert, "key": own.key} {
		must(0, os.WriteFile(d.dir+"/"+name, text, 0o600))
	}
	must(0, os.Chmod(d.dir, 0o755))
	d.start(t)
	d.load("busybox", tree)
	return d
}

func (d *dockerd) start(t *testing.T) {
	t.Helper()
	// The pipe closes when the tests end, even by a panic.
	script := exec.Command("sh", "-c", `"$@" & read -r _; kill $!; wait`, "sh", "../e2e/dockerd", d.dir,
		"--host=tcp://127.0.0.1:2376", "--tlsverify", "--tlscacert="+d.dir+"/ca", "--tlscert="+d.dir+"/cert", "--tlskey="+d.dir+"/key")
	script.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input := must(script.StdinPipe())
	must(0, script.Start())
	d.crash = func() {
		d.api.Close()
		input.Close()
		script.Wait()
	}
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if _, err := d.api.Ping(t.Context(), client.PingOptions{NegotiateAPIVersion: true}); err == nil {
			return
		} else if time.Since(began) > time.Minute {
			t.Fatalf("%v: %s", err, must(os.ReadFile(d.dir+"/log")))
		}
	}
}

func (d *dockerd) expectEmpty(t *testing.T) {
	t.Helper()
	if left, volumes := d.containers(""), must(d.api.VolumeList(context.Background(), client.VolumeListOptions{})).Items; len(left)+len(volumes) > 0 {
		t.Errorf("left there: %v and %v", left, volumes)
	}
}

func (d *dockerd) remove() {
	d.crash()
	must(0, os.RemoveAll(d.dir))
}

// load makes a tree an image, with lines of a Dockerfile.
func (d *dockerd) load(name, tree string, changes ...string) {
	archive := must(exec.Command("tar", "cC", tree, ".").Output())
	source := client.ImageImportSource{Source: strings.NewReader(string(archive)), SourceName: "-"}
	progress := must(d.api.ImageImport(context.Background(), source, name, client.ImageImportOptions{Changes: changes}))
	defer progress.Close()
	must(io.Copy(io.Discard, progress))
}

// containers returns the ids of an attempt's, or with no name of all.
func (d *dockerd) containers(attempt string) (ids []string) {
	for _, c := range must(d.api.ContainerList(context.Background(), client.ContainerListOptions{All: true})).Items {
		if strings.Contains(c.Labels["jobd.attempt"], attempt) {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// cgroups returns those that hold its containers.
func (d *dockerd) cgroups() (parents []string) {
	id := d.containers("")[0]
	filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == id {
			parents = append(parents, filepath.Dir(path))
		}
		return nil
	})
	return parents
}

// inNetwork runs a function in the daemon's network namespace.
func (d *dockerd) inNetwork(do func()) {
	socket := must(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	defer unix.Close(socket)
	must(0, unix.Connect(socket, &unix.SockaddrUnix{Name: d.dir + "/docker.sock"}))
	theirs := must(os.Open(fmt.Sprintf("/proc/%d/ns/net", must(unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)).Pid)))
	defer theirs.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ours := must(os.Open("/proc/thread-self/ns/net"))
	defer ours.Close()
	must(0, unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET))
	defer func() { must(0, unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET)) }()
	do()
}

// tlsLink leads to a daemon's TLS port, and a test can break it.
type tlsLink struct {
	remote.Engine
	down  atomic.Bool  // new connections are dropped
	mute  atomic.Bool  // nothing gets through, and nothing is closed
	quota atomic.Int64 // if it is set, each connection is cut after so many bytes from the engine
	cuts  atomic.Int64 // by the quota

	mu    sync.Mutex
	links []net.Conn
}

func (d *dockerd) overTLS(t *testing.T) *tlsLink {
	listener, own := must(net.Listen("tcp", "127.0.0.1:0")), issue(&d.ca)
	l := &tlsLink{Engine: remote.Engine{Address: listener.Addr().String(), CA: d.ca.cert, Cert: own.cert, Key: own.key}}
	var serving sync.WaitGroup
	serving.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if l.down.Load() {
				near.Close()
				continue
			}
			var far net.Conn
			d.inNetwork(func() { far = must(net.Dial("tcp", "127.0.0.1:2376")) })
			l.mu.Lock()
			l.links = append(l.links, near, far)
			l.mu.Unlock()
			serving.Go(func() { l.pass(near, far, true) })
			serving.Go(func() { l.pass(far, near, false) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		l.cut()
		serving.Wait()
	})
	return l
}

func (l *tlsLink) pass(to, from net.Conn, fromEngine bool) {
	for buffer, passed := make([]byte, 32<<10), int64(0); ; {
		n, err := from.Read(buffer)
		if l.mute.Load() {
			return
		} else if passed += int64(n); fromEngine && l.quota.Load() > 0 && passed > l.quota.Load() {
			l.cuts.Add(1)
			break
		} else if _, unsent := to.Write(buffer[:n]); err != nil || unsent != nil {
			break
		}
	}
	to.Close()
	from.Close()
}

func (l *tlsLink) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, link := range l.links {
		link.Close()
	}
	l.links = nil
}

type issued struct {
	cert, key []byte
	parsed    *x509.Certificate
	signer    *ecdsa.PrivateKey
}

// issue makes a server's certificate, or with no names a client's, or with no issuer an authority's.
func issue(by *issued, names ...string) issued {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{SerialNumber: big.NewInt(time.Now().UnixNano()), NotAfter: time.Now().Add(time.Hour), DNSNames: names, BasicConstraintsValid: true}
	template.Subject.CommonName = rand.Text()
	if by == nil {
		by, template.IsCA, template.KeyUsage = &issued{parsed: template, signer: key}, true, x509.KeyUsageCertSign
	} else if template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}; names == nil {
		template.ExtKeyUsage[0] = x509.ExtKeyUsageClientAuth
	}
	der := must(x509.CreateCertificate(rand.Reader, template, by.parsed, key.Public(), by.signer))
	return issued{
		cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), parsed: must(x509.ParseCertificate(der)),
		key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}), signer: key,
	}
}
