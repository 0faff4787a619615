// Package systemd takes the socket from systemd and reports back to it. All of
// it is harmless when systemd is absent. The unit files live beside it.
package systemd

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"
)

// Listen returns the socket that systemd passed, or else listens on address.
// Only with a passed socket does systemd start the daemon again when it is asked for.
func Listen(address string) (listener net.Listener, fromSystemd bool, err error) {
	passed, err := activation.Listeners()
	switch {
	case err != nil:
		return nil, false, fmt.Errorf("take the socket from systemd: %w", err)
	case len(passed) == 1 && passed[0] != nil:
		return passed[0], true, nil
	case len(passed) > 0:
		return nil, false, errors.New("bootseed.socket must pass exactly one socket; give it a single ListenStream")
	}
	listener, err = net.Listen("tcp", address)
	if errors.Is(err, os.ErrPermission) {
		return nil, false, fmt.Errorf("%w; run as root, or pass --listen with a port above 1023", err)
	} else if err != nil {
		return nil, false, fmt.Errorf("%w; stop what holds that address, or pass another with --listen", err)
	}
	return listener, false, nil
}

// Ready tells systemd that the daemon is listening. It must not wait for the
// network, which comes up only after the unit that is waiting for us.
func Ready() error {
	_, err := daemon.SdNotify(false, daemon.SdNotifyReady)
	return err
}

// Status sets the one line that systemctl status shows.
func Status(line string) {
	_, _ = daemon.SdNotify(false, "STATUS="+line) // the journal has the same words
}

// StderrIsJournal reports whether the journal reads standard error.
func StderrIsJournal() bool {
	is, _ := journal.StderrIsJournalStream() // if unsure, log as for a terminal
	return is
}
