package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// A state file is this line, followed by the JSON that its digest covers.
const (
	headerFormat  = "bootseed-state %d %x\n"
	formatVersion = 1
)

func write(path string, record any) error {
	body, err := json.Marshal(record)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// The temporary file holds the secret too, so it must not go to /tmp.
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer file.Cleanup()
	if _, err := fmt.Fprintf(file, headerFormat, formatVersion, sha256.Sum256(body)); err != nil {
		return err
	}
	if _, err := file.Write(body); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return syncDirectories(dir)
}

// syncDirectories makes a rename in an instance's directory durable, and the
// two directories above it, which may be just as new.
func syncDirectories(dir string) error {
	for range 3 {
		if err := syncDirectory(dir); err != nil {
			return err
		}
		dir = filepath.Dir(dir)
	}
	return nil
}

func syncDirectory(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func read[T any](path string) (*T, error) {
	data, err := os.ReadFile(path)
	if isAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	header, body, _ := bytes.Cut(data, []byte("\n"))
	var version int
	var digest []byte
	_, err = fmt.Sscanf(string(header)+"\n", headerFormat, &version, &digest)
	if version > formatVersion {
		return nil, fmt.Errorf("%s has format %d, from a newer bootseed", path, version)
	}
	// JSON errors quote their input, so they are not passed on.
	record, sum := new(T), sha256.Sum256(body)
	if err != nil || version != formatVersion || !bytes.Equal(digest, sum[:]) || json.Unmarshal(body, record) != nil {
		return nil, fmt.Errorf("%s is damaged", path)
	}
	return record, nil
}
