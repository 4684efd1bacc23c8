package overssh

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/target"
)

var certificateAlgorithms = []string{
	ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01, ssh.CertAlgoECDSA521v01, ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01,
}

// verifier returns the check of a host's key. It also returns the kinds of key to ask for, since a server has several
// and shows only one.
func verifier(host target.Host, address string) (_ ssh.HostKeyCallback, algorithms []string, err error) {
	var listed []ssh.PublicKey
	for _, line := range host.HostKeys {
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if err != nil {
			return nil, nil, fmt.Errorf("the host key %.40q is not a line such as \"ssh-ed25519 AAAA...\"", line)
		}
		listed = append(listed, key)
		algorithms = append(algorithms, algorithmsOf(key)...)
	}
	var file *knownHosts
	if host.KnownHosts != "" {
		file, err = readKnownHosts(host.KnownHosts, address)
		if err != nil {
			return nil, nil, err
		}
		algorithms = append(algorithms, file.algorithms()...)
	} else if listed == nil {
		return nil, nil, fmt.Errorf("no host key is known for %s", address)
	}
	return func(_ string, _ net.Addr, key ssh.PublicKey) error {
		isListed := slices.ContainsFunc(listed, func(known ssh.PublicKey) bool { return bytes.Equal(known.Marshal(), plainKey(key).Marshal()) })
		if isListed || (file != nil && file.accepts(key)) {
			return nil
		}
		return fmt.Errorf("%s showed the host key %s %s, which is not one that is known for it", address, key.Type(), ssh.FingerprintSHA256(plainKey(key)))
	}, algorithms, nil
}

// plainKey returns the key within a certificate, or else the key itself.
func plainKey(key ssh.PublicKey) ssh.PublicKey {
	if certificate, ok := key.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return key
}

func algorithmsOf(key ssh.PublicKey) []string {
	if key.Type() == ssh.KeyAlgoRSA {
		return []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	}
	return []string{key.Type()}
}

// knownHosts is what a known_hosts file says of one host, read as OpenSSH does.
type knownHosts struct {
	lines   []string
	check   ssh.HostKeyCallback
	address string // under which the file has the host
}

// readKnownHosts reads a known_hosts file as ssh would for an address.
func readKnownHosts(path, address string) (*knownHosts, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// OpenSSH passes over a line that it cannot read, but the library refuses the whole file.
	k := &knownHosts{address: strings.ToLower(address)}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if _, err := parseKnownHosts(line); err == nil {
			k.lines = append(k.lines, strings.TrimSpace(line))
		}
	}
	k.check, err = parseKnownHosts(strings.Join(k.lines, "\n"))
	if err != nil {
		return nil, err
	}
	if len(k.entries()) == 0 { // an entry without a port stands for all ports
		name, _, _ := net.SplitHostPort(k.address)
		k.address = net.JoinHostPort(name, "22")
	}
	return k, nil
}

// parseKnownHosts goes through a file in memory, since the library takes only paths.
func parseKnownHosts(text string) (ssh.HostKeyCallback, error) {
	fd, err := unix.MemfdCreate("known_hosts", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "known_hosts")
	defer file.Close()
	if _, err := file.WriteString(text); err != nil {
		return nil, err
	}
	return knownhosts.New(fmt.Sprint("/proc/self/fd/", fd))
}

// entries returns the host's keys and authorities, which the library lists when it is shown a key that is nobody's.
func (k *knownHosts) entries() []knownhosts.KnownKey {
	nobodys, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	known, ok := errors.AsType[*knownhosts.KeyError](k.check(k.address, &net.TCPAddr{}, nobodys))
	if ok {
		return known.Want
	}
	return nil
}

// algorithms asks for a certificate only if the host has an authority.
func (k *knownHosts) algorithms() (algorithms []string) {
	for _, entry := range k.entries() {
		if strings.HasPrefix(k.lines[entry.Line-1], "@cert-authority") {
			algorithms = slices.Concat(certificateAlgorithms, algorithms)
		} else {
			algorithms = append(algorithms, algorithmsOf(entry.Key)...)
		}
	}
	return algorithms
}

// accepts takes a certificate that no authority vouches for, if the key within it is known.
func (k *knownHosts) accepts(key ssh.PublicKey) bool {
	return k.check(k.address, &net.TCPAddr{}, key) == nil || k.check(k.address, &net.TCPAddr{}, plainKey(key)) == nil
}
