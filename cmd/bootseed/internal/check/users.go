package check

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"bootseed/internal/datasource/userdata"
)

const (
	firstUID = 1000
	lastUID  = 60000
)

// account is an entry under users.
type account struct {
	line, uid int
	fixed     bool
}

// lintUsers finds fixed UIDs that useradd would refuse, which fails the module.
// It gives an account without one the highest UID in use, plus one.
func (r *Report) lintUsers(leaf userdata.Leaf, users *yaml.Node) {
	accounts := readAccounts(users)
	// The image's default user may have the first UID already, from the image
	// build or a rescue boot; so the next free one is a range.
	lowest, highest := firstUID, firstUID+1
	takenBy := map[int]string{firstUID: "the image's default user can already have"}
	for _, a := range accounts {
		if !a.fixed {
			for uid := lowest; uid <= highest; uid++ {
				takenBy[uid] = fmt.Sprintf("the account on line %d, which is created earlier without one, can get", fileLine(leaf, a.line))
			}
			lowest, highest = lowest+1, highest+1
			continue
		}
		if owner, taken := takenBy[a.uid]; taken {
			r.add(Warning, leaf, a.line, "this account has a uid that "+owner,
				"give each account its own uid, well above 1000, and list those that have one first")
		}
		takenBy[a.uid] = fmt.Sprintf("the entry on line %d also has", fileLine(leaf, a.line))
		if a.uid <= lastUID {
			lowest, highest = max(lowest, a.uid+1), max(highest, a.uid+1)
		}
	}
}

// readAccounts lists the entries that take a UID, in the order of their
// creation. cloud-init creates "default" last, wherever it is listed.
func readAccounts(users *yaml.Node) (accounts []account) {
	if users == nil {
		return nil
	}
	entries := users.Content
	if users.Kind == yaml.MappingNode { // name: settings
		entries = nil
		for pair := range slices.Chunk(users.Content, 2) {
			entries = append(entries, pair[1])
		}
	}
	for _, entry := range entries {
		a, values := account{line: entry.Line}, map[string]string{"name": entry.Value}
		if entry.Kind == yaml.MappingNode {
			for pair := range slices.Chunk(entry.Content, 2) {
				if values[pair[0].Value] = pair[1].Value; pair[0].Value == "uid" {
					a.line = pair[0].Line
				}
			}
		}
		uid, err := strconv.Atoi(values["uid"])
		a.uid, a.fixed = uid, err == nil
		system := slices.Contains([]string{"true", "yes"}, strings.ToLower(values["system"]))
		if a.fixed || values["uid"] == "" && !system && values["name"] != "default" && values["name"] != "root" {
			accounts = append(accounts, a)
		}
	}
	return accounts
}
