package secrets

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
)

// sealVersion is that of the plaintext in a row, which is:
//
//	version (1 byte) | length (uvarint) | owner | length (uvarint) | name | value
//
// The owner and the name are there so that a value which is copied to another row does not open.
const sealVersion = 1

// header returns all of a secret's plaintext that comes before its value.
func (id secretID) header() []byte {
	header := []byte{sealVersion}
	for _, text := range []string{id.owner, id.name} {
		header = binary.AppendUvarint(header, uint64(len(text)))
		header = append(header, text...)
	}
	return header
}

// seal returns a value as it is stored: a file in the format of age.
func seal(key *age.X25519Identity, id secretID, value []byte) ([]byte, error) {
	var sealed bytes.Buffer
	writer, err := age.Encrypt(&sealed, key.Recipient())
	if err != nil {
		return nil, err
	}
	_, err = writer.Write(append(id.header(), value...))
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, err
	}
	return sealed.Bytes(), nil
}

// unseal undoes seal.
func unseal(key *age.X25519Identity, id secretID, sealed []byte) ([]byte, error) {
	damaged := fmt.Errorf("%w %s: its record in the database is damaged; jobc secret set replaces it", ErrUnusable, id.name)
	reader, err := age.Decrypt(bytes.NewReader(sealed), key)
	if err != nil {
		return nil, damaged
	}
	plain, err := io.ReadAll(reader)
	if err != nil {
		return nil, damaged
	}
	if len(plain) > 0 && plain[0] > sealVersion {
		return nil, fmt.Errorf("%w %s: a newer release wrote it, in format version %d", ErrUnusable, id.name, plain[0])
	}
	value, matches := bytes.CutPrefix(plain, id.header())
	if !matches {
		return nil, damaged
	}
	return value, nil
}
