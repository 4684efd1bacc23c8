package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// These are the values of a destination's tls.
const (
	StartTLS    = "starttls"
	ImplicitTLS = "implicit"
	NoTLS       = "none"
)

const (
	userPlaceholder = "{user}"
	// implicitTLSPort is the one on which mail servers speak TLS from the first byte.
	implicitTLSPort = 465
	domainPattern   = `[a-zA-Z0-9][a-zA-Z0-9.-]{0,188}`
)

var (
	mailDomain = regexp.MustCompile(`^` + domainPattern + `$`)
	// plainAddress allows no quotes, % or !, by which a relay might be told to pass mail on to another domain.
	// Package slurm of the client has the same pattern.
	plainAddress = regexp.MustCompile(`^\w[\w+'=-]*(\.[\w+'=-]+)*@` + domainPattern + `$`)
)

// longestAddress is SMTP's limit.
const longestAddress = 254

func isPlainAddress(text string) bool {
	return len(text) <= longestAddress && plainAddress.MatchString(text)
}

// completeMail checks the keys of a destination that has smtp.
func (d *Destination) completeMail() error {
	if err := d.completeRelay(); err != nil {
		return err
	}
	if _, err := mail.ParseAddress(d.From); err != nil {
		return keyError{"from", `must be the sender's address, such as "jobd@example.com"`}
	}
	if !isPlainAddress(strings.ReplaceAll(d.To, userPlaceholder, "user")) {
		return keyError{"to", `must be one address, such as "ops@example.com" or "{user}@example.com"`}
	}
	for i, domain := range d.Domains {
		if !mailDomain.MatchString(domain) {
			return keyError{"domains", `must list whole domains, such as ["example.com"], with no @ or *`}
		}
		d.Domains[i] = strings.ToLower(domain)
	}
	return nil
}

// completeRelay checks how the mail server is reached, and chooses the TLS that is safe for it.
func (d *Destination) completeRelay() error {
	host, portText, badAddress := net.SplitHostPort(d.SMTP)
	port, badPort := strconv.ParseUint(portText, 10, 16)
	isHost := mailDomain.MatchString(host) || net.ParseIP(host) != nil
	if cmp.Or(badAddress, badPort) != nil || !isHost {
		return keyError{"smtp", `must be HOST:PORT, such as "smtp.example.com:587" or "localhost:25"`}
	}
	isLoopback := strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
	standard := StartTLS
	if port == implicitTLSPort {
		standard = ImplicitTLS
	} else if isLoopback { // a local relay's certificate is seldom one that can be verified
		standard = NoTLS
	}
	d.TLS = cmp.Or(strings.ToLower(d.TLS), standard)
	switch {
	case !slices.Contains([]string{StartTLS, ImplicitTLS, NoTLS}, d.TLS):
		return keyError{"tls", "must be starttls, implicit or none"}
	case (d.Login == "") != (d.Password == ""):
		return errors.New("must have both login and password, or neither")
	case d.Login != "" && d.TLS == NoTLS && !isLoopback:
		return keyError{"tls", "is none, which would send the password over the network in the clear"}
	}
	return nil
}

// Recipient returns where a user's mail goes: to the address that they asked for or, if that is empty, to the
// destination's own. It returns "" for a destination that sends no mail.
func (d Destination) Recipient(user, asked string) (string, error) {
	if asked != "" {
		return asked, d.checkAsked(asked)
	}
	if !strings.Contains(d.To, userPlaceholder) {
		return d.To, nil
	}
	name := strings.TrimPrefix(user, "unix:")
	if isPlainAddress(name) {
		return name, nil
	}
	address := strings.ReplaceAll(d.To, userPlaceholder, name)
	if !isPlainAddress(address) {
		return "", fmt.Errorf("the name %.100q makes no mail address", user)
	}
	return address, nil
}

func (d Destination) checkAsked(address string) error {
	_, domain, _ := strings.Cut(address, "@")
	switch {
	case len(d.Domains) == 0:
		return errors.New("it takes no address; give its name alone")
	case !isPlainAddress(address):
		return fmt.Errorf("%.100q is no plain mail address, such as name@%s", address, d.Domains[0])
	case !slices.Contains(d.Domains, strings.ToLower(domain)):
		return fmt.Errorf("it takes only addresses in %s", strings.Join(d.Domains, ", "))
	}
	return nil
}
