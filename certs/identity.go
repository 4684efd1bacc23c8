package certs

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxName = 256

var (
	oidSubjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidPrincipalName  = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 311, 20, 2, 3}
)

// Identity returns the name of the user that a verified certificate stands for. That is its first
// user principal name, else its first e-mail address, else its first URI (all three are subject
// alternative names), else its common name.
func Identity(cert *x509.Certificate) (string, error) {
	name, found, err := principalName(cert)
	switch {
	case err != nil:
		return "", errors.New("the certificate's user principal name is malformed")
	case found:
	case len(cert.EmailAddresses) > 0:
		name = cert.EmailAddresses[0]
	case len(cert.URIs) > 0:
		name = cert.URIs[0].String()
	default:
		name = cert.Subject.CommonName
	}
	return name, CheckName(name)
}

var nodeURI = url.URL{Scheme: "jobd", Host: "node"}

// IsNode reports whether a verified certificate is that of a cluster's node, and so no user's: it has the
// URI jobd://node, and is marked for both a server's and a client's use.
func IsNode(cert *x509.Certificate) bool {
	hasURI := slices.ContainsFunc(cert.URIs, func(uri *url.URL) bool { return uri.String() == nodeURI.String() })
	serves := slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	calls := slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	return hasURI && serves && calls
}

// principalName reads the one kind of "otherName" that we know, since crypto/x509 reads none.
func principalName(cert *x509.Certificate) (name string, found bool, err error) {
	var names []asn1.RawValue
	for _, extension := range cert.Extensions {
		if extension.Id.Equal(oidSubjectAltName) {
			if _, err := asn1.Unmarshal(extension.Value, &names); err != nil {
				return "", false, err
			}
		}
	}
	for _, raw := range names {
		if raw.Class != asn1.ClassContextSpecific || raw.Tag != 0 {
			continue
		}
		var other struct {
			Kind  asn1.ObjectIdentifier
			Value asn1.RawValue `asn1:"tag:0"`
		}
		if _, err := asn1.UnmarshalWithParams(raw.FullBytes, &other, "tag:0"); err != nil {
			return "", false, err
		}
		if other.Kind.Equal(oidPrincipalName) {
			_, err := asn1.Unmarshal(other.Value.Bytes, &name)
			return name, true, err
		}
	}
	return "", false, nil
}

// CheckName says why a text cannot be a user's name.
func CheckName(name string) error {
	unprintable := strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
	fits := name != "" && len(name) <= maxName
	isPlainText := utf8.ValidString(name) && !unprintable && name == strings.TrimSpace(name)
	if !fits || !isPlainText {
		return fmt.Errorf("%.60q cannot be a user's name, which is 1 to %d bytes of printable text with no space at either end", name, maxName)
	}
	return nil
}
