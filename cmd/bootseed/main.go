// Command bootseed serves cloud-init a loopback EC2 metadata endpoint that
// merges IMDS with bootstrap data kept in Secrets Manager or SSM.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
)

// version is set by the Makefile.
var version = "dev"

// Exit codes. They are released interface.
const (
	exitOK       = 0
	exitFailed   = 1
	exitUsage    = 2
	exitWaiting  = 3
	exitNoDaemon = 4
)

// exitError ends the program with a code of its own, silently if err is nil.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }

// streams are a command's standard input, output and error.
type streams struct {
	in       io.Reader
	out, err io.Writer
}

const usage = `bootseed gives stock cloud-init the bootstrap data that an EC2 instance keeps
in AWS Secrets Manager or SSM, through a loopback EC2 metadata endpoint.

Usage: bootseed COMMAND [FLAGS]

Commands:
  serve     run the daemon
  status    say what happened this boot, and what to do about it
  doctor    say whether an image will boot; on an instance, test each hop
  put       upload a payload, and print the pointer to use as user-data
  check     say what a node would do with a pointer, stub, payload or settings
  clean     erase the saved payload before imaging a booted instance
  demo      run the whole path against built-in fakes, without root or AWS
  version   print the version

Run "bootseed COMMAND --help" for a command's flags.
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once
	err := dispatch(ctx, os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr})
	stop()
	code := exitOK
	if exit, ok := errors.AsType[*exitError](err); ok {
		code, err = exit.code, exit.err
	} else if err != nil {
		code = exitFailed
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bootseed:", err)
	}
	os.Exit(code)
}

func dispatch(ctx context.Context, args []string, std streams) error {
	if len(args) == 0 {
		fmt.Fprint(std.err, usage)
		return &exitError{code: exitUsage}
	}
	switch command, rest := args[0], args[1:]; command {
	case "serve":
		return serve(ctx, rest, std)
	case "status":
		return showStatus(ctx, rest, std)
	case "doctor":
		return runDoctor(ctx, rest, std)
	case "clean":
		return clean(ctx, rest, std)
	case "put":
		return put(ctx, rest, std)
	case "check":
		return checkFile(ctx, rest, std)
	case "demo":
		return demo(ctx, rest, std)
	case "version", "--version":
		return showVersion(rest, std)
	case "help", "--help", "-help", "-h":
		if len(rest) > 0 && !strings.HasPrefix(rest[0], "-") {
			return dispatch(ctx, []string{rest[0], "--help"}, std)
		}
		fmt.Fprint(std.out, usage)
		return nil
	default:
		return &exitError{exitUsage, fmt.Errorf(`unknown command %q; run "bootseed --help" for the list`, command)}
	}
}

func showVersion(args []string, std streams) error {
	if _, err := newFlags("version", "", "Print the version.").parse(args, 0, std); err != nil {
		return err
	}
	fmt.Fprintf(std.out, "bootseed %s (%s %s/%s)\n", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return nil
}
