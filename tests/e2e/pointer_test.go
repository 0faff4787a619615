//go:build e2e

package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/tests/sandbox"
)

const mimeHead = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n"

func scriptPart(word string) string {
	return "--//\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho " + word + " >>/var/log/runcmd\n"
}

func TestPutToMotoThenBoot(t *testing.T) {
	onEach(t, guests, func(n *node) {
		moto := sandbox.Moto(n)
		target, _ := url.Parse(moto)
		var relay http.Handler = httputil.NewSingleHostReverseProxy(target)
		n.api.Store(&relay)
		put := func(content []byte, name string) []byte {
			cmd := sandbox.Put(n, filepath.Join(n.root, "usr/bin/bootseed"), moto, "-", "--name", name)
			var stderr strings.Builder
			cmd.Stdin, cmd.Stderr = strings.NewReader(string(content)), &stderr
			pointer, err := cmd.Output()
			if err != nil {
				n.Fatalf("put: %v\n%s", err, &stderr)
			}
			return pointer
		}
		noise := sandbox.Noise(1 << 20)
		large := fmt.Appendf(nil, "#cloud-config\nwrite_files: [{path: /etc/noise, encoding: b64, content: %s}]\nruncmd: ['echo large >>/var/log/runcmd']\n",
			base64.StdEncoding.EncodeToString(noise))
		largePointer, smallPointer := put(large, "prod/large"), put(payload(fakeaws.SSM, "small"), "prod/small")
		n.expectIn("the pointer", string(largePointer), "chunks: 17")

		for i, pointer := range [][]byte{largePointer, largePointer, smallPointer, smallPointer} {
			n.powerOff()
			n.chroot("rm -f /etc/noise /var/log/runcmd /var/log/bootcmd")
			n.cloud.Change(func(instance *fakeaws.Instance) { instance.ID, instance.UserData = fmt.Sprint("i-", i), pointer })
			n.boot()
			n.expectCleanBoot()
			if i < 2 {
				n.expectRan("", "large")
				n.expect("digest of the written file", sha256.Sum256([]byte(n.read("etc/noise"))), sha256.Sum256(noise))
			} else {
				n.expectRan("small", "small")
			}
		}
	})
}

func TestPointerInMIMEBootsWithItsNeighbours(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.cloud.SetPolicy(func(call fakeaws.Call) bool { return !call.IsDelete() })
		n.cloud.Put(fakeaws.SecretsManager, "prod/node", payload(fakeaws.SecretsManager, "config"))
		// This payload has the same boundary as the document around it.
		n.cloud.Put(fakeaws.SSM, "/prod/extra", []byte(mimeHead+scriptPart("nested")+"--//--\n"))
		n.cloud.SetUserData([]byte(mimeHead + scriptPart("before") + "--//\nContent-Type: text/x-bootseed\n\n" +
			"parts:\n  - from: secretsmanager:prod/node\n  - from: ssm:/prod/extra\n" +
			scriptPart("after") + "--//\nContent-Type: text/cloud-config\n\n#cloud-config\n" +
			"merge_how: \"list(append)+dict(no_replace,recurse_list)+str()\"\nruncmd: ['echo merged >>/var/log/runcmd']\n--//--\n"))
		n.boot()
		n.expectCleanBoot()
		n.expectRan("config", "before nested after config merged")
		n.expect("rendered jinja", n.read("etc/node-name"), n.cloud.Instance().Hostname()+" naïve")
		n.expect("secrets kept", len(n.cloud.SecretNames()), 2)
	})
}

// The document is laid out as Terraform's cloudinit_config does by default:
// CRLF, file names, Content-Type first, and gzip around it all.
func TestPointerInTerraformsMIME(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.cloud.SetPolicy(fakeaws.Call.IsRead)
		n.cloud.Put(fakeaws.SecretsManager, "prod/node", payload(fakeaws.SecretsManager, "secret"))
		document := "Content-Type: multipart/mixed; boundary=\"MIMEBOUNDARY\"\nMIME-Version: 1.0\r\n\r\n"
		for _, part := range [][3]string{
			{"text/cloud-config", "", "#cloud-config\nruncmd: ['echo public >>/var/log/runcmd']\n"},
			{"text/x-bootseed", "X-Merge-Type: list(append)+dict(no_replace,recurse_list)+str()\r\n", "#bootseed\nparts:\n  - from: secretsmanager:prod/node\n"},
		} {
			document += "--MIMEBOUNDARY\r\nContent-Disposition: attachment; filename=\"" + part[0][5:] + "\"\r\nContent-Transfer-Encoding: 7bit\r\n" +
				"Content-Type: " + part[0] + "\r\nMime-Version: 1.0\r\n" + part[1] + "\r\n" + part[2] + "\r\n"
		}
		n.cloud.SetUserData(fakeaws.Gzip([]byte(document + "--MIMEBOUNDARY--\r\n")))
		n.boot()
		n.expectCleanBoot()
		n.expectRan("secret", "public secret")
		n.expect("rendered jinja", n.read("etc/node-name"), n.cloud.Instance().Hostname()+" naïve")
	})
}

func TestRequiredTagArrivesLate(t *testing.T) {
	onEach(t, guests, func(n *node) {
		n.cloud.SetPolicy(func(call fakeaws.Call) bool { return !call.IsDelete() })
		n.cloud.Put(fakeaws.SSM, "/prod/node", payload(fakeaws.SSM, "a"))
		n.cloud.SetUserData([]byte("#bootseed\nparts: [{from: 'ssm:/prod/node'}]\nrequire_tags: [\"kubernetes.io/cluster/*\"]\n"))
		ranEarly := make(chan string, 1)
		tagLater := sync.OnceFunc(func() {
			time.AfterFunc(20*time.Second, func() {
				ranEarly <- n.read("var/log/bootcmd")
				n.cloud.Change(func(i *fakeaws.Instance) { i.TagKeys = []string{"Name", "kubernetes.io/cluster/prod"} })
			})
		})
		n.cloud.Intercept(func(fakeaws.Call, http.HandlerFunc) http.HandlerFunc { tagLater(); return nil })
		n.boot()
		n.expect("what ran before the tag came", <-ranEarly, "")
		n.expectBootByFallback()
		n.expectRan("a", "a")
		n.expectIn("the console", n.console(), "tags-missing")
		n.expect("tags read from EC2's real host name", slices.ContainsFunc(n.cloud.TakeAPICalls(), func(call fakeaws.Call) bool {
			return call.Host == apiHost(fakeaws.EC2)
		}), true)
	})
}
