package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/daemon"
	"bootseed/internal/datasource/host"
	"bootseed/internal/datasource/report"
	"bootseed/internal/systemd"
)

func serve(ctx context.Context, args []string, std streams) error {
	defaults := config.Default()
	f := newFlags("serve", "[FLAGS]", `Serve cloud-init the instance's meta-data and its resolved user-data.
bootseed.service runs this at boot. Flags override the settings file.`).withConfig()
	f.setting("listen", "serve on `ADDR`, unless systemd passes a socket (default "+defaults.Listen+")", (*config.Config).SetListen)
	f.setting("imds-endpoint", "read IMDS only at `URL` (default: its IPv4 and IPv6 addresses)", (*config.Config).SetIMDSEndpoint)
	f.setting("aws-endpoint", "send every AWS API call to `URL` (default: the region's endpoints)", (*config.Config).OverrideAWSEndpoint)
	f.setting("state-dir", "keep this instance's payload in `DIR` (default "+defaults.StateDir+")", (*config.Config).SetStateDir)
	f.setting("deadline", fmt.Sprintf("retry for `DURATION` before failing (default %.0fm, at most %.0fm)",
		defaults.Deadline.Minutes(), config.MaxDeadline.Minutes()), (*config.Config).SetDeadline)
	console := f.String("console", "", "also write outcomes and long waits to `PATH`, such as /dev/console; - moves them to standard output")
	if _, err := f.parse(args, 0, std); err != nil {
		return err
	}

	// A soft limit: near it, garbage from an oversized payload is collected early.
	debug.SetMemoryLimit(48 << 20)
	settings, configFault := f.settings()
	listener, fromSystemd, err := systemd.Listen(settings.Listen)
	if err != nil {
		return err
	} else if !fromSystemd {
		settings.IdleExit = 0
	}
	log := report.NewLogger(std.err, systemd.StderrIsJournal())
	log.Info(fmt.Sprintf("bootseed %s is listening on %s", version, listener.Addr()))
	if configFault != nil {
		log.Error(configFault.Error())
	}
	if err := systemd.Ready(); err != nil {
		log.Warn("cannot tell systemd that bootseed is ready: " + err.Error())
	}
	announceLog, consolePath := log, *console
	if *console == "-" {
		announceLog, consolePath = report.NewLogger(std.out, systemd.StderrIsJournal()), ""
	}
	return daemon.Run(ctx, listener, daemon.Options{
		Config:      settings,
		ConfigFault: configFault,
		Version:     version,
		Host:        host.Host{Root: os.DirFS("/")},
		Log:         log,
		Announce:    report.Announcer(announceLog, consolePath),
		StatusLine:  systemd.Status,
	})
}
