// Package state keeps one instance's payload, meta-data and deletion progress
// on disk. docs/architecture.md gives the format, which later releases must
// go on reading.
package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/metadata"
	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/status"
	"bootseed/internal/datasource/userdata"
)

var validInstanceID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// ValidInstanceID reports whether id is safe as a directory name.
func ValidInstanceID(id string) bool { return validInstanceID.MatchString(id) }

// Dir is the state directory.
type Dir string

func (d Dir) instances() string { return filepath.Join(string(d), "instances") }

// Instance returns the state of the instance with that valid ID.
func (d Dir) Instance(id string) Instance { return Instance{filepath.Join(d.instances(), id)} }

// InstanceIDs lists the instances that have state: normally one, or none.
func (d Dir) InstanceIDs() (ids []string, err error) {
	entries, err := os.ReadDir(d.instances())
	if isAbsent(err) {
		return nil, nil
	}
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids, err
}

// Erase removes every instance's state. It flushes the removal, since a
// snapshot may follow at once.
func (d Dir) Erase() error {
	if err := os.RemoveAll(d.instances()); err != nil {
		return err
	}
	return syncDirectory(string(d))
}

// DiscardOthers erases every other instance's state, as an image made from a
// booted instance carries, and the leftovers of interrupted writes.
func (d Dir) DiscardOthers(keepID string) error {
	var errs []error
	ids, _ := d.InstanceIDs() // what cannot be listed cannot be served
	for _, id := range ids {
		if id != keepID {
			errs = append(errs, os.RemoveAll(d.Instance(id).dir))
		}
	}
	leftovers, _ := fs.Glob(os.DirFS(d.Instance(keepID).dir), ".*")
	for _, name := range leftovers {
		errs = append(errs, os.Remove(d.Instance(keepID).path(name)))
	}
	return errors.Join(errs...)
}

// Idle is what a daemon that exits for want of work leaves to the next one.
type Idle struct {
	// Circumstances are the boot ID and all else that, if changed, makes Status stale.
	Circumstances string        `json:"circumstances"`
	Status        status.Status `json:"status"`
}

// It is no instance's, and has no secret, so Erase leaves it: without it, the
// next look at the status would fetch and save the payload again.
func (d Dir) idle() string { return filepath.Join(string(d), "idle") }

// SaveIdle records the status.
func (d Dir) SaveIdle(i Idle) error { return write(d.idle(), i) }

// LoadIdle returns the latest record, of whichever boot.
func (d Dir) LoadIdle() (*Idle, error) { return read[Idle](d.idle()) }

// ForgetIdle removes the record.
func (d Dir) ForgetIdle() { _ = os.Remove(d.idle()) } // usually there is none

// Instance is one instance's state. Its Load methods return nil, or nothing,
// for what was never saved, and an error for what cannot be used.
type Instance struct{ dir string }

func (i Instance) path(name string) string { return filepath.Join(i.dir, name) }

// Payload is the resolved user-data. It is written once, together with the
// list of secrets that its being on disk allows us to delete.
type Payload struct {
	UserData     secret.Bytes    `json:"-"`
	Source       userdata.Source `json:"source"`
	OriginSHA256 string          `json:"origin_sha256"` // of the stub or pointer
	Delete       []userdata.Ref  `json:"delete"`
}

type payloadRecord struct {
	Payload
	Plain []byte `json:"user_data"`
}

// SavePayload returns nil only once the payload would survive a power cut.
func (i Instance) SavePayload(p Payload) error {
	path := i.path("payload")
	// A file that we could not read may still be someone's only copy.
	if _, err := i.LoadPayload(); err != nil {
		_ = os.Rename(path, path+".unreadable") // if this fails, the write says why
	}
	return write(path, payloadRecord{p, p.UserData.Reveal()})
}

// LoadPayload returns the saved payload.
func (i Instance) LoadPayload() (*Payload, error) {
	record, err := read[payloadRecord](i.path("payload"))
	if record == nil {
		return nil, err
	}
	record.UserData = secret.New(record.Plain)
	return &record.Payload, nil
}

// HasPayload reports whether any payload is on the disk, even one that cannot be used.
func (i Instance) HasPayload() bool {
	files, _ := fs.Glob(os.DirFS(i.dir), "*payload*")
	return len(files) > 0
}

// Sync finishes what a write that was killed after its rename left undone.
func (i Instance) Sync() error { return syncDirectories(i.dir) }

// Machine is what a boot without IMDS needs.
type Machine struct {
	DMI         string        `json:"dmi"`
	MetaData    metadata.Tree `json:"meta_data"`
	Passthrough bool          `json:"passthrough"` // plain user-data was served last
}

// SaveMachine replaces the saved meta-data.
func (i Instance) SaveMachine(m Machine) error { return write(i.path("machine"), m) }

// LoadMachine returns the saved meta-data.
func (i Instance) LoadMachine() (*Machine, error) { return read[Machine](i.path("machine")) }

// SaveDeleted records which of the payload's secrets are gone.
func (i Instance) SaveDeleted(refs []userdata.Ref) error { return write(i.path("deleted"), refs) }

// LoadDeleted returns what SaveDeleted last recorded.
func (i Instance) LoadDeleted() ([]userdata.Ref, error) {
	refs, err := read[[]userdata.Ref](i.path("deleted"))
	if refs == nil {
		return nil, err
	}
	return *refs, nil
}

// Undeleted lists the payload's secrets that are not known to be gone.
func (i Instance) Undeleted(p *Payload) []userdata.Ref {
	deleted, _ := i.LoadDeleted() // if damaged, deleting again does no harm
	return slices.DeleteFunc(slices.Clone(p.Delete), func(ref userdata.Ref) bool { return slices.Contains(deleted, ref) })
}

// Rescue says that the boot with this ID was served rescue, and why.
type Rescue struct {
	BootID string          `json:"boot_id"`
	Source userdata.Source `json:"source"`
	Cause  fault.Fault     `json:"cause"`
}

// SaveRescue makes rescue outlast a restart of the daemon.
func (i Instance) SaveRescue(r Rescue) error { return write(i.path("rescue"), r) }

// LoadRescue returns the latest rescue, of whichever boot.
func (i Instance) LoadRescue() (*Rescue, error) { return read[Rescue](i.path("rescue")) }
