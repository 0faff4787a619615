package main

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/term"

	"bootseed/internal/datasource/userdata"
)

// readInput reads a file, or standard input for "-". It stops once no encoding
// could bring the data under the size limit, which its caller then reports.
func readInput(ctx context.Context, path string, std streams) ([]byte, error) {
	return interruptibly(ctx, func() ([]byte, error) {
		source := std.in
		if path != "-" {
			file, err := os.Open(path)
			if err != nil {
				return nil, err
			}
			defer file.Close()
			source = file
		}
		return io.ReadAll(io.LimitReader(source, 2*userdata.MaxPayloadBytes))
	})
}

// interruptibly lets Ctrl-C end the wait for a terminal or a pipe.
func interruptibly(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, errors.New("interrupted")
	}
}

// inputName is how messages name what readInput read.
func inputName(path string) string {
	if path == "-" {
		return "stdin"
	}
	return path
}

func isTerminal(stream io.Writer) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
