package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fault"
)

// flags is one command's command line.
type flags struct {
	*flag.FlagSet
	synopsis, about string

	configPath string
	overrides  []func(*config.Config) error
}

func newFlags(command, synopsis, about string) *flags {
	f := &flags{FlagSet: flag.NewFlagSet(command, flag.ContinueOnError), synopsis: synopsis, about: about}
	f.SetOutput(io.Discard)
	return f
}

// withConfig adds --config.
func (f *flags) withConfig() *flags {
	f.StringVar(&f.configPath, "config", "", "read settings from `FILE` (default "+config.DefaultPath+", if it exists)")
	return f
}

// setting adds a flag that overrides the settings file.
func (f *flags) setting(name, usage string, set func(*config.Config, string) error) {
	f.Func(name, usage, func(value string) error {
		f.overrides = append(f.overrides, func(c *config.Config) error { return set(c, value) })
		return set(new(config.Config), value)
	})
}

// settings loads the file and applies the flags: see config.Load.
func (f *flags) settings() (config.Config, *fault.Fault) { return f.settingsFrom(os.ReadFile) }

func (f *flags) settingsFrom(read config.ReadFile) (config.Config, *fault.Fault) {
	settings, problem := config.LoadFrom(read, f.configPath)
	for _, override := range f.overrides {
		_ = override(&settings) // parse has checked the value
	}
	return settings, problem
}

// parse accepts flags on either side of at most maxArgs arguments.
func (f *flags) parse(args []string, maxArgs int, std streams) (positional []string, err error) {
	for err = f.Parse(args); err == nil && f.NArg() > 0; err = f.Parse(f.Args()[1:]) {
		positional = append(positional, f.Arg(0))
	}
	if errors.Is(err, flag.ErrHelp) {
		f.printHelp(std.out)
		return nil, &exitError{code: exitOK}
	}
	if err == nil && len(positional) > maxArgs {
		err = fmt.Errorf("unexpected argument %q", positional[maxArgs])
	}
	if err != nil {
		return nil, &exitError{exitUsage, fmt.Errorf(`%w; run "bootseed %s --help"`, err, f.Name())}
	}
	return positional, nil
}

// parseFile is parse for a command that needs exactly one file.
func (f *flags) parseFile(args []string, std streams) (string, error) {
	files, err := f.parse(args, 1, std)
	if err != nil {
		return "", err
	} else if len(files) == 0 {
		return "", &exitError{exitUsage, fmt.Errorf(`name a FILE, or - for standard input; run "bootseed %s --help"`, f.Name())}
	}
	return files[0], nil
}

func (f *flags) printHelp(out io.Writer) {
	fmt.Fprintf(out, "Usage: %s\n\n%s\n", strings.TrimSpace("bootseed "+f.Name()+" "+f.synopsis), f.about)
	heading := "\nFlags:\n"
	f.VisitAll(func(each *flag.Flag) {
		argument, usage := flag.UnquoteUsage(each)
		fmt.Fprintf(out, "%s  %s\n        %s\n", heading, strings.TrimSpace("--"+each.Name+" "+argument), usage)
		heading = ""
	})
}
