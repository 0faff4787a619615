// Package host reads what the kernel and cloud-init say about this machine.
package host

import (
	"encoding/json"
	"io/fs"
	"path"
	"strings"

	"bootseed/internal/datasource/secret"
)

// Host is a machine, seen through its root file system.
type Host struct{ Root fs.FS }

// BootID changes at each boot. It is empty if unknown.
func (h Host) BootID() string {
	const file = "proc/sys/kernel/random/boot_id"
	// In a container PID 1 is given an ID for each of its boots, but our sandbox
	// may mount a /proc with the outer kernel's, and rescue would never end.
	ours, inits := h.text(file), h.text("proc/1/root/"+file)
	if inits == "" || inits == ours {
		return ours
	}
	return ours + " " + inits
}

// DMI identifies the virtual machine without IMDS. It is empty if unknown.
func (h Host) DMI() string {
	// Xen has the first file, Nitro only the second.
	for _, file := range []string{"sys/hypervisor/uuid", "sys/class/dmi/id/product_uuid"} {
		if uuid := h.text(file); uuid != "" {
			// On Nitro the asset tag is the instance ID.
			return strings.TrimSpace(strings.ToLower(uuid) + " " + h.text("sys/class/dmi/id/board_asset_tag"))
		}
	}
	return ""
}

// InLocalStage reports whether cloud-init is running on its temporary network.
func (h Host) InLocalStage() bool {
	var status struct{ V1 struct{ Stage string } }
	return json.Unmarshal([]byte(h.text("run/cloud-init/status.json")), &status) == nil && status.V1.Stage == "init-local"
}

// RanUserScripts reports whether cloud-init has run runcmd for the instance.
func (h Host) RanUserScripts(instanceID string) bool {
	_, err := fs.Stat(h.Root, instanceFile(instanceID, "sem/config_scripts_user"))
	return err == nil
}

// CachedUserData returns cloud-init's own copy of what it was last served.
func (h Host) CachedUserData(instanceID string) (secret.Bytes, bool) {
	data, err := fs.ReadFile(h.Root, instanceFile(instanceID, "user-data.txt"))
	return secret.New(data), err == nil
}

func instanceFile(instanceID, name string) string {
	return path.Join("var/lib/cloud/instances", instanceID, name)
}

func (h Host) text(file string) string {
	data, _ := fs.ReadFile(h.Root, file) // callers treat absent and unreadable alike
	return strings.TrimSpace(string(data))
}
