package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"bootseed/internal/cmd/bootseed/internal/doctor"
	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/host"
	"bootseed/internal/datasource/state"
)

func runDoctor(ctx context.Context, args []string, std streams) error {
	f := newFlags("doctor", "[FLAGS]", `Say whether this image will boot through bootseed, and how to fix it if not. On
an EC2 instance, also test each hop to the secret. It changes and deletes nothing.

Exit code: 1 if the image would not boot or would have a payload baked in.`)
	root := f.String("root", "", "examine the image in `DIR`, which may be /, and use no network")
	asJSON := f.Bool("json", false, "print JSON")
	f.setting("imds-endpoint", "test the hops with IMDS at `URL`", (*config.Config).SetIMDSEndpoint)
	f.setting("aws-endpoint", "test the hops with every AWS API at `URL`", (*config.Config).OverrideAWSEndpoint)
	if _, err := f.parse(args, 0, std); err != nil {
		return err
	}
	dir, err := filepath.Abs(cmp.Or(*root, "/"))
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
		return &exitError{exitUsage, fmt.Errorf("%s is not a directory; pass --root the place where the image is mounted", *root)}
	}

	subject := doctor.Subject{Files: doctor.Tree(dir)}
	subject.Config, subject.ConfigFault = f.settingsFrom(subject.Files.ReadFile)
	subject.Running = *root == "" && (subject.Config.IMDSEndpoint != "" || subject.Files.IsEC2())
	report := doctor.Examine(subject)
	// With wrong settings a call could bypass the intended proxy or endpoint.
	if subject.Running && subject.ConfigFault == nil {
		report.TestHops(ctx, subject.Config, func(id string) bool {
			return state.Dir(subject.Config.StateDir).Instance(id).HasPayload() || host.Host{Root: os.DirFS("/")}.RanUserScripts(id)
		})
	}

	if *asJSON {
		encoder := json.NewEncoder(std.out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(report) // the exit code tells the outcome all the same
	} else {
		printReport(std.out, report)
	}
	if !report.OK {
		return &exitError{code: exitFailed}
	}
	return nil
}

func printReport(out io.Writer, report *doctor.Report) {
	counts := map[doctor.Severity]int{}
	for _, finding := range report.Findings {
		counts[finding.Severity]++
		fmt.Fprintf(out, "%-8s %-12s %s\n", finding.Severity, finding.Check, finding.Message)
		if finding.Fix != "" {
			fmt.Fprintf(out, "%21s Fix: %s\n", "", finding.Fix)
		}
	}
	fmt.Fprintf(out, "\nerrors: %d, warnings: %d\n", counts[doctor.Error], counts[doctor.Warning])
}
