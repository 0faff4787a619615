package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"bootseed/internal/cmd/bootseed/internal/check"
	"bootseed/internal/cmd/bootseed/internal/upload"
	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/userdata"
)

const aboutPut = `Check FILE (or - for standard input), compress it, store it, and print the
pointer to use as EC2 user-data. It uses the usual AWS credential chain.

A payload that fits one secret is stored as NAME, and --overwrite replaces it
atomically, under the same pointer. A larger one, or one with --pin or --delete,
is stored beside what is there as NAME.RANDOM, under a new pointer.`

// putOptions are the flags that are not part of the upload's request.
type putOptions struct {
	profile, region, policyPath string
	aws                         config.Config
	requireTags                 []string
}

func putFlags(r *upload.Request, o *putOptions) *flags {
	f := newFlags("put", "FILE [FLAGS]", aboutPut)
	f.StringVar(&r.Name, "name", "", "store it under `NAME` (default: bootseed/ and the file's name)")
	f.Func("store", "use `STORE`: secretsmanager (the default) or ssm", func(value string) error {
		if r.Store = userdata.Store(value); r.Store != userdata.SecretsManager && r.Store != userdata.SSM {
			return errors.New("must be secretsmanager or ssm")
		}
		return nil
	})
	f.BoolVar(&r.Overwrite, "overwrite", false, "replace the secret NAME if it exists")
	f.BoolVar(&r.Pin, "pin", false, "put the payload's sha256 in the pointer, so that a node accepts no other")
	f.BoolVar(&r.SingleUse, "delete", false, "have the first node that reads it delete it")
	f.StringVar(&r.KMSKey, "kms-key", "", "encrypt with `KEY`: an ID, alias or ARN")
	f.Func("tag", "tag each secret with `KEY=VALUE`; may be repeated", func(tag string) error {
		key, value, ok := strings.Cut(tag, "=")
		if r.Tags[key] = value; !ok || key == "" {
			return errors.New("must be KEY=VALUE")
		}
		return nil
	})
	f.Func("require-tag", "have the node wait for an instance tag whose key matches `PATTERN`; may be repeated", func(pattern string) error {
		if o.requireTags = append(o.requireTags, pattern); strings.TrimSpace(pattern) == "" {
			return errors.New("must not be empty")
		}
		return nil
	})
	f.StringVar(&o.policyPath, "policy", "", "write the least IAM policy for the node's role to `FILE`, or - for standard error")
	f.StringVar(&o.profile, "profile", "", "use this AWS `PROFILE`")
	f.StringVar(&o.region, "region", "", "store it in `REGION` (default: the profile's, or AWS_REGION)")
	f.Func("aws-endpoint", "send the calls to `URL`", o.aws.OverrideAWSEndpoint)
	return f
}

func put(ctx context.Context, args []string, std streams) error {
	request, options := upload.Request{Store: userdata.SecretsManager, Tags: map[string]string{}}, putOptions{}
	path, err := putFlags(&request, &options).parseFile(args, std)
	if err != nil {
		return err
	}
	if request.Payload, err = checkedPayload(ctx, path, std); err != nil {
		return err
	}
	request.Name = cmp.Or(request.Name, defaultSecretName(path))
	client, err := upload.Connect(ctx, options.profile, options.region, options.aws.AWS.Endpoint)
	if err != nil {
		return err
	}

	// A reader that has gone must not kill us with the pointer still untold.
	signal.Ignore(syscall.SIGPIPE)
	var endProgress func()
	request.Progress, endProgress = progressBar(std.err)
	result, err := client.Put(ctx, request)
	endProgress()
	if err != nil {
		return err
	}
	return reportUpload(ctx, result, request, options, std)
}

// leadingBlankLines would make cloud-init skip a template or fail to run a script.
var leadingBlankLines = regexp.MustCompile(`^\x{feff}?(?:[ \t\r]*\n)+`)

func checkedPayload(ctx context.Context, path string, std streams) ([]byte, error) {
	file, err := readInput(ctx, path, std)
	if err != nil {
		return nil, err
	}
	trimmed := leadingBlankLines.ReplaceAll(file, nil)
	payload, report := check.ReadPayload(trimmed)
	for _, finding := range report.Findings {
		if finding.Line > 0 {
			finding.Line += strings.Count(string(file[:len(file)-len(trimmed)]), "\n")
		}
		fmt.Fprintln(std.err, finding.Format(inputName(path)))
	}
	if report.Has(check.Error) {
		return nil, errors.New("nothing was uploaded")
	}
	return payload, nil
}

func defaultSecretName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".")
	if path == "-" || name == "" {
		name = "user-data"
	}
	return "bootseed/" + regexp.MustCompile(`[^\w-]+`).ReplaceAllString(name, "-")
}

// progressBar draws only on a terminal.
func progressBar(out io.Writer) (draw func(done, total int), end func()) {
	if !isTerminal(out) {
		return func(int, int) {}, func() {}
	}
	const width = 30
	return func(done, total int) {
		fmt.Fprintf(out, "\ruploading [%-*s] %d/%d", width, strings.Repeat("#", width*done/total), done, total)
	}, func() { fmt.Fprint(out, "\r\x1b[K") }
}

// reportUpload comes after the point of no return, so its errors say what was stored.
func reportUpload(ctx context.Context, result *upload.Result, request upload.Request, o putOptions, std streams) error {
	part := result.Part
	stored := fmt.Sprintf("stored %d bytes in %s (%s)", len(request.Payload), part.Ref, part.Region)
	if part.Chunks > 0 {
		stored += fmt.Sprintf(", in %d chunks", part.Chunks)
	}
	pointer := userdata.FormatPointer(part, o.requireTags)
	if _, err := io.WriteString(std.out, pointer); err != nil {
		return fmt.Errorf("%s, but cannot print the pointer (%w). It is:\n%s", stored, err, pointer)
	}
	fmt.Fprintln(std.err, stored)
	if result.Fresh {
		fmt.Fprintln(std.err, "This pointer is new: nodes that have an earlier one still get the earlier payload.")
	}
	if o.policyPath == "-" {
		_, _ = std.err.Write(result.Policy(ctx, len(o.requireTags) > 0))
	} else if o.policyPath != "" {
		policy := result.Policy(ctx, len(o.requireTags) > 0)
		if err := os.WriteFile(o.policyPath, policy, 0o644); err != nil {
			return fmt.Errorf("the payload is stored, but the policy cannot be written (%w). It is:\n%s", err, policy)
		}
	}
	if result.TagsErr != nil {
		return fmt.Errorf("the payload is stored, but its tags are not: %w", result.TagsErr)
	}
	return nil
}
