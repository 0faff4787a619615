package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/status"
)

func showStatus(ctx context.Context, args []string, std streams) error {
	f := newFlags("status", "[FLAGS]", `Say what happened this boot, and what to do about it. Needs no root.

Exit code: 0 ready, 1 failed, 3 waiting, 4 no answer from the daemon.`).withConfig()
	f.setting("listen", "ask the daemon at `ADDR` (default "+config.Default().Listen+")", (*config.Config).SetListen)
	asJSON := f.Bool("json", false, "print the JSON of GET /status")
	if _, err := f.parse(args, 0, std); err != nil {
		return err
	}
	settings, _ := f.settings() // the daemon reports a wrong file itself

	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	current, raw, err := fetchStatus(ctx, "http://"+settings.Listen)
	if err != nil {
		return &exitError{exitNoDaemon, fmt.Errorf(
			`no status from the daemon: %w; see "systemctl status bootseed.socket bootseed.service", or pass --listen`, err)}
	}
	if *asJSON {
		_, _ = std.out.Write(raw)
	} else {
		printStatus(std.out, current)
	}
	switch current.State {
	case status.Ready:
		return nil
	case status.Waiting:
		return &exitError{code: exitWaiting}
	}
	return &exitError{code: exitFailed}
}

func fetchStatus(ctx context.Context, base string) (current status.Status, raw []byte, err error) {
	if raw, err = call(ctx, http.MethodGet, base+"/status", nil); err != nil {
		return current, nil, err
	}
	if json.Unmarshal(raw, &current) != nil || current.State == "" {
		return current, nil, fmt.Errorf("what answers at %s is not bootseed", base)
	}
	return current, raw, nil
}

// httpError is an answer other than 200.
type httpError struct {
	code int
	body string
}

func (e *httpError) Error() string { return fmt.Sprintf("HTTP %d: %.200q", e.code, e.body) }

// call makes one request to the daemon, never through a proxy.
func call(ctx context.Context, method, url string, header http.Header) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, header)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, &httpError{response.StatusCode, strings.TrimSpace(string(body))}
	}
	return body, err
}

func printStatus(out io.Writer, s status.Status) {
	fmt.Fprintln(out, s.Summary())
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(out, "  %-10s %s\n", name+":", value)
		}
	}
	field("instance", s.InstanceID)
	field("source", string(s.Source))
	if s.Rescue {
		field("rescue", "no part of the bootstrap has run and nothing was deleted; reboot after the fix")
	}
	if s.UndeletedSecrets > 0 {
		field("secrets", fmt.Sprintf("%d not deleted, of which %d are still being tried", s.UndeletedSecrets, s.PendingDeletes))
	}
	field("seconds", describe(s.PhaseSeconds, "%s %.3f"))
	field("retries", describe(s.Retries, "%s %d"))
	for _, warning := range s.Warnings {
		field("warning", warning)
	}
}

func describe[K ~string, V any](values map[K]V, format string) string {
	var items []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		items = append(items, fmt.Sprintf(format, key, values[key]))
	}
	return strings.Join(items, ", ")
}
