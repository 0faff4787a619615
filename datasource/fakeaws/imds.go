package fakeaws

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// The instance role's made-up credentials.
const (
	AccessKeyID     = "ASIAFAKEFAKEFAKEFAKE"
	SecretAccessKey = "fake-secret-access-key"
	SessionToken    = "fake-session-token"
)

const imdsToken = "fake-imds-token"

// ServeIMDS answers as IMDS does with tokens required.
func (c *Cloud) ServeIMDS(w http.ResponseWriter, r *http.Request) {
	_, path, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/") // any API version
	c.answer(w, r, Call{Service: IMDS, Action: r.Method, Name: path, Host: r.Host}, func(w http.ResponseWriter, r *http.Request) {
		const lifetimeHeader = "X-aws-ec2-metadata-token-ttl-seconds"
		if r.Method == http.MethodPut && path == "api/token" {
			w.Header().Set(lifetimeHeader, r.Header.Get(lifetimeHeader))
			_, _ = io.WriteString(w, imdsToken)
		} else if r.Header.Get("X-aws-ec2-metadata-token") != imdsToken {
			w.WriteHeader(http.StatusUnauthorized)
		} else if body, ok := c.Instance().lookup(path); ok {
			_, _ = io.WriteString(w, body)
		} else {
			http.NotFound(w, r)
		}
	})
}

func (i Instance) lookup(path string) (string, bool) {
	path = strings.TrimSuffix(path, "/")
	if path == "user-data" {
		return string(i.UserData), i.UserData != nil
	} else if path == "meta-data/public-keys" && i.PublicKey != "" {
		return "0=example-key", true
	}
	leaves := i.leaves()
	if body, ok := leaves[path]; ok {
		return body, true
	}
	entries := map[string]bool{}
	for leaf := range leaves {
		if rest, ok := strings.CutPrefix(leaf, path+"/"); ok {
			entries[strings.SplitAfter(rest, "/")[0]] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(entries)), "\n"), len(entries) > 0
}

func (i Instance) leaves() map[string]string {
	credentials := toJSON(map[string]string{
		"Code": "Success", "AccessKeyId": AccessKeyID, "SecretAccessKey": SecretAccessKey, "Token": SessionToken,
		"Expiration": time.Now().Add(6 * time.Hour).UTC().Format(time.RFC3339),
	})
	nic := "network/interfaces/macs/" + i.MAC + "/"
	meta := map[string]string{
		"ami-id": "ami-0123456789abcdef0", "ami-launch-index": "0", "instance-id": i.ID, "instance-type": "m7i.large",
		"hostname": i.Hostname(), "local-hostname": i.Hostname(), "mac": i.MAC,
		"block-device-mapping/ami": "xvda", "block-device-mapping/root": "/dev/xvda",
		"placement/availability-zone": i.Region + "a", "placement/region": i.Region,
		"services/domain": "amazonaws.com", "services/partition": "aws",
		nic + "device-number": "0", nic + "mac": i.MAC,
		nic + "vpc-id":                  "vpc-0123456789abcdef0",
		"identity-credentials/ec2/info": toJSON(map[string]string{"Code": "Success"}),
		"identity-credentials/ec2/security-credentials/ec2-instance": credentials,
	}
	if i.IP != "" {
		meta["local-ipv4"], meta[nic+"local-ipv4s"], meta[nic+"subnet-ipv4-cidr-block"] = i.IP, i.IP, "10.0.0.0/24"
	}
	if i.IPv6 != "" {
		meta["ipv6"], meta[nic+"ipv6s"], meta[nic+"subnet-ipv6-cidr-blocks"] = i.IPv6, i.IPv6, "2001:db8::/64"
	}
	if i.Role != "" {
		meta["iam/info"] = toJSON(map[string]string{"Code": "Success", "InstanceProfileArn": "arn:aws:iam::123456789012:instance-profile/" + i.Role})
		meta["iam/security-credentials/"+i.Role] = credentials
	}
	if i.PublicKey != "" {
		meta["public-keys/0/openssh-key"] = i.PublicKey + "\n"
	}
	maps.Copy(meta, i.MetaData)

	leaves := map[string]string{
		"dynamic/instance-identity/signature": "ZmFrZQ==",
		"dynamic/instance-identity/document": toJSON(map[string]string{
			"accountId": "123456789012", "instanceId": i.ID, "privateIp": i.IP, "region": i.Region, "availabilityZone": i.Region + "a",
		}),
	}
	for path, body := range meta {
		leaves["meta-data/"+path] = body
	}
	return leaves
}

func toJSON(value any) string {
	text, _ := json.Marshal(value) // only maps of strings and bytes come here
	return string(text)
}
