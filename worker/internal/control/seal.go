package control

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
)

// MaxSealed bounds the line that [Key.Seal] makes of an [Exit].
const MaxSealed = 16 << 10

// Key is a secret of a shim and its container's pid 1. An image's root can write to any file that pid 1 can, so the shim
// believes only what bears the key's seal.
type Key []byte

// Seal returns a line to be the start of the file with that name: the seal in hexadecimal, a space, and the exit as JSON.
func (k Key) Seal(name string, exit Exit) ([]byte, error) {
	data, err := json.Marshal(exit)
	return slices.Concat(k.sum(name, data), []byte(" "), data, []byte("\n")), err
}

// Open returns the exit at the start of a file's content, if that was sealed for the file's name.
func (k Key) Open(name string, content []byte) (exit Exit, ok bool) {
	line, _, _ := bytes.Cut(content, []byte("\n"))
	seal, data, _ := bytes.Cut(line, []byte(" "))
	ok = hmac.Equal(seal, k.sum(name, data)) && json.Unmarshal(data, &exit) == nil
	return exit, ok
}

func (k Key) sum(name string, data []byte) []byte {
	sum := hmac.New(sha256.New, k)
	sum.Write([]byte(name + "\n"))
	sum.Write(data)
	return hex.AppendEncode(nil, sum.Sum(nil))
}
