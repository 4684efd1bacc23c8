package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// recordRoom is the space that is set aside for a record.
const recordRoom = 32 << 10

// ReserveRecord makes an empty record, so that writing one later needs no free space. It returns the
// file, for the shim's stderr to be appended to.
func ReserveRecord(dir *os.Root) (*os.File, error) {
	file, err := dir.OpenFile(RecordName, os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.Fallocate(int(file.Fd()), 0, 0, recordRoom)
	if errors.Is(err, unix.EOPNOTSUPP) {
		_, err = file.Write(make([]byte, recordRoom))
	}
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("reserve the exit record", err), file.Close())
	}
	return file, nil
}

// ShimStderr returns what a shim has written to its stderr, which is appended to its record.
func ShimStderr(dir *os.Root) string {
	data, _ := dir.ReadFile(RecordName)
	return string(data[min(len(data), recordRoom):])
}

// WriteRecord overwrites the record in place with a line of JSON: a [Report], perhaps with more
// fields. Whatever follows that line means nothing.
func WriteRecord(dir *os.Root, record any) error {
	file, err := dir.OpenFile(RecordName, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(record), file.Close())
}

// SyncRecord makes what was written outlast a power cut.
func SyncRecord(dir *os.Root) error {
	file, err := dir.Open(RecordName)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// ReadRecord fills in record, or leaves it alone if none was written.
func ReadRecord(dir *os.Root, record any) error {
	data, err := dir.ReadFile(RecordName)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if len(data) == 0 || data[0] == 0 { // the space is only reserved
		return nil
	}
	if err := json.NewDecoder(bytes.NewReader(data)).Decode(record); err != nil {
		return fmt.Errorf("the record in %s is damaged: %w", dir.Name(), err)
	}
	return nil
}
