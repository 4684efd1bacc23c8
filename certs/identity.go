package certs

import (
	"crypto/x509"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxName = 256

// Identity returns the name of the user that a verified certificate stands for.
func Identity(cert *x509.Certificate) (string, error) {
	return cert.Subject.CommonName, CheckName(cert.Subject.CommonName)
}

// CheckName says why a text cannot be a user's name.
func CheckName(name string) error {
	unprintable := strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
	if name == "" || len(name) > maxName || unprintable || !utf8.ValidString(name) || name != strings.TrimSpace(name) {
		return fmt.Errorf("%.60q cannot be a user's name, which is 1 to %d bytes of printable text with no space at either end", name, maxName)
	}
	return nil
}
