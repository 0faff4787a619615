package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/state"
)

func clean(ctx context.Context, args []string, std streams) error {
	f := newFlags("clean", "[FLAGS]", `Erase bootseed's saved payload and meta-data, before making an image of a booted
instance. "cloud-init clean" leaves them on the disk; run that too.`).withConfig()
	f.setting("state-dir", "erase the state in `DIR` (default "+config.Default().StateDir+")", (*config.Config).SetStateDir)
	yes := f.Bool("yes", false, "do not ask first")
	if _, err := f.parse(args, 0, std); err != nil {
		return err
	}
	settings, problem := f.settings()
	if problem != nil {
		fmt.Fprintf(std.err, "warning: %s, so the state may not be in %s; if not, pass --state-dir\n", problem.Message, settings.StateDir)
	}
	dir := state.Dir(settings.StateDir)
	ids, err := dir.InstanceIDs()
	if err != nil {
		return fmt.Errorf("%w; run it with sudo", err)
	} else if len(ids) == 0 {
		fmt.Fprintf(std.out, "There is nothing to erase in %s.\n", dir)
		return nil
	}
	for _, id := range ids {
		fmt.Fprintln(std.out, fault.Printable(describeState(dir, id)))
	}
	if !*yes && !confirm(ctx, std, "Erase it? [y/N] ") {
		return errors.New("nothing was erased; answer yes, or pass --yes")
	}
	if err := dir.Erase(); err != nil {
		return fmt.Errorf("%w; run it with sudo, on a writable disk", err)
	}
	fmt.Fprintln(std.out, `Erased. Run "cloud-init clean --logs" too, and remove any secrets that the payload wrote.`)
	return nil
}

func describeState(dir state.Dir, id string) string {
	instance := dir.Instance(id)
	if !instance.HasPayload() {
		return fmt.Sprintf("%s has meta-data of %s, and no payload.", dir, id)
	}
	text := fmt.Sprintf("%s has the payload of %s. It may be the only copy.", dir, id)
	if payload, _ := instance.LoadPayload(); payload != nil {
		for _, ref := range instance.Undeleted(payload) {
			text += fmt.Sprintf(" %s is not deleted yet, and may then never be.", ref)
		}
	}
	return text
}

func confirm(ctx context.Context, std streams, question string) bool {
	fmt.Fprint(std.err, question)
	answer, err := interruptibly(ctx, func() ([]byte, error) { return bufio.NewReader(std.in).ReadBytes('\n') })
	if err != nil {
		fmt.Fprintln(std.err)
	}
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(string(answer))))
}
