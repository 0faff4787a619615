// Package report writes plain lines to the journal and the serial console.
package report

import (
	"context"
	"log/slog"
	"os"
	"syscall"
	"time"
)

// Announcer returns a status.Announcer that writes to the log, and to the
// console at path if there is one.
func Announcer(log *slog.Logger, path string) func(slog.Level, string) {
	console := Console(path, log)
	return func(level slog.Level, line string) {
		log.Log(context.Background(), level, line)
		console(line)
	}
}

// Console returns a function that writes a line to the device or file at path
// without ever blocking its caller: a stuck serial port must not stop a boot.
func Console(path string, log *slog.Logger) func(line string) {
	if path == "" {
		return func(string) {}
	}
	lines := make(chan string, 64)
	go func() {
		warned := false
		for line := range lines {
			if err := writeLine(path, line); err != nil && !warned {
				warned = true
				log.Warn("cannot write to the console: " + err.Error())
			}
		}
	}()
	return func(line string) {
		select {
		case lines <- line:
		default: // the journal has it
		}
	}
}

// writeLine opens the console each time, because getty hangs up old handles.
func writeLine(path, line string) error {
	console, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()
	_ = console.SetWriteDeadline(time.Now().Add(5 * time.Second)) // a regular file has no deadlines
	_, err = console.WriteString("bootseed: " + line + "\n")
	return err
}
