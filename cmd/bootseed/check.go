package main

import (
	"context"
	"errors"
	"fmt"

	"bootseed/internal/cmd/bootseed/internal/check"
)

func checkFile(ctx context.Context, args []string, std streams) error {
	f := newFlags("check", "FILE [FLAGS]", `Say what a node would do with FILE (or - for standard input): a pointer, CAPA's
stub, MIME that holds either, a payload, or a settings file. It works offline,
and quotes nothing from a payload.

Exit code: 0 if there is no error, else 1.`)
	examine := check.Any
	f.Func("as", "take the file to be a `KIND`: user-data, payload or config (default: go by its content)", func(kind string) error {
		examine = map[string]func([]byte) check.Report{"user-data": check.UserData, "payload": check.Payload, "config": check.Config}[kind]
		if examine == nil {
			return errors.New("must be user-data, payload or config")
		}
		return nil
	})
	strict := f.Bool("strict", false, "exit 1 on warnings too")
	path, err := f.parseFile(args, std)
	if err != nil {
		return err
	}
	file, err := readInput(ctx, path, std)
	if err != nil {
		return err
	}
	report := examine(file)
	fmt.Fprintf(std.out, "%s: %s\n", inputName(path), report.Kind)
	for _, step := range report.Steps {
		fmt.Fprintln(std.out, "  "+step)
	}
	for _, finding := range report.Findings {
		fmt.Fprintln(std.out, finding.Format(inputName(path)))
	}
	if report.Has(check.Error) || *strict && report.Has(check.Warning) {
		return &exitError{code: exitFailed}
	}
	return nil
}
