package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/daemon"
	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/host"
	"bootseed/internal/datasource/report"
	"bootseed/internal/datasource/status"
	"bootseed/internal/systemd"
)

const samplePayload = `## template: jinja
#cloud-config
write_files:
  - path: /run/kubeadm/kubeadm-join-config.yaml
    permissions: "0640"
    content: |
      kind: JoinConfiguration
      discovery: {bootstrapToken: {token: abcdef.0123456789abcdef}}
      nodeRegistration: {name: "{{ ds.meta_data.local_hostname }}"}
runcmd:
  - kubeadm join --config /run/kubeadm/kubeadm-join-config.yaml
`

func demo(ctx context.Context, args []string, std streams) error {
	f := newFlags("demo", "[FILE] [FLAGS]", `Store FILE (default: a sample cloud-config) in a fake AWS as CAPA would, run
the real daemon against it, and read it back as cloud-init would. All of it
stays on loopback, and needs no root and no AWS account.`)
	store := f.String("store", fakeaws.SecretsManager, "keep the chunks in `STORE`: secretsmanager (the default) or ssm")
	listen := f.String("listen", "127.0.0.1:0", "serve on `ADDR` (default: a free loopback port)")
	stay := f.Bool("stay", false, "stay up afterwards, and print curl commands to try")
	files, err := f.parse(args, 1, std)
	if err != nil {
		return err
	}
	if *store != fakeaws.SecretsManager && *store != fakeaws.SSM {
		return &exitError{exitUsage, fmt.Errorf("unknown store %q; use secretsmanager or ssm", *store)}
	}
	payload := []byte(samplePayload)
	if len(files) > 0 {
		if payload, err = readInput(ctx, files[0], std); err != nil {
			return fmt.Errorf("%w; pass a cloud-config or script, or no file for a sample", err)
		}
	}

	cloud := fakeaws.New()
	stub := cloud.LaunchWithCAPA(*store, payload, 3)
	base, stop, err := startDemoDaemon(ctx, cloud, *listen, std.err)
	if err != nil {
		return err
	}
	defer stop()

	fmt.Fprintf(std.out, "1. CAPA stores the payload (%d bytes) in %s, in %d chunks:\n\n", len(payload), *store, stub.Chunks)
	printBlock(std.out, []byte(strings.Join(cloud.SecretNames(), "\n")))
	fmt.Fprint(std.out, "2. EC2 user-data has only the stub, which bootseed reads and never runs:\n\n")
	printBlock(std.out, cloud.Instance().UserData)
	if err := showDemoBoot(ctx, std.out, base, cloud); err != nil {
		return err
	}
	if !*stay {
		fmt.Fprintln(std.out, "\nAdd --stay to keep it up and try it with curl.")
		return nil
	}
	fmt.Fprintf(std.out, `
Try these in another terminal; Ctrl-C ends the demo.

    curl %[1]s/status
    curl %[1]s/metrics
    TOKEN=$(curl -s -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 600' %[1]s/latest/api/token)
    curl -H "X-aws-ec2-metadata-token: $TOKEN" %[1]s/latest/user-data
    curl -H "X-aws-ec2-metadata-token: $TOKEN" %[1]s/latest/meta-data/
`, base)
	<-ctx.Done()
	return nil
}

// startDemoDaemon runs the production wiring, on a scratch directory that also
// stands in for the machine's root, so that no real state or setting is read.
func startDemoDaemon(ctx context.Context, cloud *fakeaws.Cloud, listen string, log io.Writer) (base string, stop func(), err error) {
	listener, _, err := systemd.Listen(listen)
	if err != nil {
		return "", nil, err
	}
	endpoints, err := cloud.Listen()
	if err != nil {
		return "", nil, errors.Join(err, listener.Close())
	}
	scratch, err := os.MkdirTemp("", "bootseed-demo-")
	if err != nil {
		endpoints.Close()
		return "", nil, errors.Join(err, listener.Close())
	}
	settings := config.Default()
	settings.IMDSEndpoint, settings.AWS.Endpoint, settings.StateDir = endpoints.IMDS, endpoints.API, scratch
	settings.IdleExit = 0

	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		// The demo prints the status itself, so the daemon's log would only repeat it.
		quiet := report.NewLogger(io.Discard, false)
		options := daemon.Options{Config: settings, Version: version, Host: host.Host{Root: os.DirFS(scratch)}, Log: quiet, Announce: report.Announcer(quiet, "")}
		if err := daemon.Run(ctx, listener, options); err != nil {
			fmt.Fprintln(log, "bootseed:", err)
		}
	}()
	return "http://" + listener.Addr().String(), func() {
		cancel()
		<-stopped
		endpoints.Close()
		os.RemoveAll(scratch)
	}, nil
}

func showDemoBoot(ctx context.Context, out io.Writer, base string, cloud *fakeaws.Cloud) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	token, err := call(ctx, http.MethodPut, base+"/latest/api/token", http.Header{"X-Aws-Ec2-Metadata-Token-Ttl-Seconds": {"60"}})
	if err != nil {
		return fmt.Errorf("get a token: %w", err)
	}
	served, err := call(ctx, http.MethodGet, base+"/2021-03-23/user-data", http.Header{"X-Aws-Ec2-Metadata-Token": {string(token)}})
	if err != nil {
		return fmt.Errorf("read the user-data: %w", err)
	}
	fmt.Fprintf(out, "3. cloud-init asks %s for its user-data, and gets:\n\n", base)
	printBlock(out, served)

	var current status.Status
	for {
		if current, _, err = fetchStatus(ctx, base); err != nil {
			return fmt.Errorf("read the status: %w", err)
		} else if current.PendingDeletes == 0 {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	fmt.Fprintf(out, "4. The store now holds %d secrets, and \"bootseed status\" says:\n\n", len(cloud.SecretNames()))
	printStatus(out, current)
	if current.Error != nil {
		return fmt.Errorf("a node with this payload would boot into rescue (%s)", current.Error.Code)
	}
	return nil
}

// printBlock indents text, and keeps its control characters from the terminal.
func printBlock(out io.Writer, text []byte) {
	for line := range bytes.Lines(text) {
		line = bytes.ReplaceAll(bytes.TrimRight(line, "\r\n"), []byte("\t"), []byte("    "))
		fmt.Fprintln(out, strings.TrimRight("    "+fault.Printable(string(line)), " "))
	}
	fmt.Fprintln(out)
}
