package cli

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"bootseed/internal/datasource/fakeaws"
	"bootseed/internal/tests/cloudinit"
	"bootseed/internal/tests/sandbox"
)

var stores = []string{fakeaws.SecretsManager, fakeaws.SSM}

// uploader is someone with an account, and the nodes that they launch in it.
type uploader struct {
	program
	cloud *fakeaws.Cloud
	node  *sandbox.Daemon
}

func (p program) uploader() uploader {
	cloud, node := p.daemon()
	cloud.SetPolicy(func(fakeaws.Call) bool { return true })
	return uploader{p, cloud, node}
}

// large takes four chunks in the store.
func large(store, label string) string {
	noise := sandbox.Noise(map[string]int{fakeaws.SecretsManager: 200000, fakeaws.SSM: 10000}[store])
	return fmt.Sprintf("#cloud-config\nhostname: %s\n# %s\n", label, base64.StdEncoding.EncodeToString(noise))
}

func (u uploader) command(content string, flags ...string) *exec.Cmd {
	cmd := sandbox.Put(u, u.binary, u.node.API, append([]string{"-"}, flags...)...)
	cmd.Stdin = strings.NewReader(content)
	return cmd
}

// finish returns standard output, having checked the exit code and standard error.
func (u uploader) finish(cmd *exec.Cmd, code int, wanted ...string) string {
	u.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, _ := cmd.Output()
	missing := slices.ContainsFunc(wanted, func(want string) bool { return !strings.Contains(stderr.String(), want) })
	if cmd.ProcessState.ExitCode() != code || missing || strings.Contains(stderr.String(), "H4sI") {
		u.Fatalf("%s: want exit %d and %q, got exit %d:\n%s", cmd, code, wanted, cmd.ProcessState.ExitCode(), &stderr)
	}
	return string(stdout)
}

func (u uploader) put(content string, flags ...string) (pointer string) {
	u.Helper()
	return u.finish(u.command(content, flags...), 0, "stored")
}

// boot returns what a new node with this pointer is served.
func (u uploader) boot(pointer string) string {
	u.cloud.SetUserData([]byte(pointer))
	node := sandbox.Daemon{Binary: u.binary, IMDS: u.node.IMDS, API: u.node.API, Args: []string{"--deadline", "20s"}}
	node.Start(u)
	defer node.Stop(syscall.SIGKILL)
	result, _ := cloudinit.Crawler{Base: node.URL}.Crawl(u.Context())
	return string(result.UserData)
}

func (u uploader) expectBoot(pointer, want string) {
	u.Helper()
	if got := u.boot(pointer); got != want {
		u.Errorf("from\n%s a node got %.400q, want %.60q", pointer, got, want)
	}
}

// onWrite takes over the nth write from now, and all later ones if onwards is set.
func (u uploader) onWrite(n int32, onwards bool, handler func(normal http.HandlerFunc) http.HandlerFunc) {
	var writes atomic.Int32
	u.cloud.Intercept(func(call fakeaws.Call, normal http.HandlerFunc) http.HandlerFunc {
		if call.IsWrite() {
			if count := writes.Add(1); count == n || onwards && count > n {
				return handler(normal)
			}
		}
		return nil
	})
}

func answerWith(handler http.HandlerFunc) func(http.HandlerFunc) http.HandlerFunc {
	return func(http.HandlerFunc) http.HandlerFunc { return handler }
}

func loseAnswer(normal http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		normal(httptest.NewRecorder(), r)
		fakeaws.Drop(w, r)
	}
}

func testPut(p program) {
	for _, store := range stores {
		u := p.uploader()
		named := []string{"--store", store, "--name", "/prod/node"}
		pointer := u.put(payload, append(named, "--kms-key", "alias/ours", "--tag", "team=a=b")...)
		u.expectBoot(pointer, payload)

		u.finish(u.command(payload+"# 2\n", named...), 1, "already exists", "--overwrite")
		u.expectBoot(pointer, payload)
		if again := u.put(payload+"# 2\n", append(named, "--overwrite", "--tag", "v=2")...); again != pointer {
			p.Errorf("the pointer changed to\n%s", again)
		}
		u.expectBoot(pointer, payload+"# 2\n")
		if got := u.cloud.Attributes(store, "/prod/node"); fmt.Sprint(got) != "{alias/ours map[team:a=b v:2]}" {
			p.Errorf("key and tags after the overwrite: %v", got)
		}

		u.onWrite(2, false, answerWith(fakeaws.APIError(400, "ThrottlingException", "Rate exceeded")))
		chunked := u.put(large(store, "a"), append(named, "--require-tag", `a"b: #*`)...)
		u.cloud.Change(func(i *fakeaws.Instance) { i.TagKeys = []string{`a"b: #c`} })
		u.expectBoot(chunked, large(store, "a"))
		single := u.put(payload, append(named, "--delete")...)
		if !strings.Contains(chunked, "chunks: 4\n    sha256: ") || !strings.Contains(single, "delete: true") {
			p.Errorf("got\n%s%s", chunked, single)
		}
		u.expectBoot(single, payload)
	}
}

// A node boots from the old pointer after each write of each kind of update.
func testPutDuringABoot(p program) {
	for _, store := range stores {
		for _, old := range []string{payload, large(store, "old")} {
			for _, updated := range []string{payload + "# new\n", large(store, "new")} {
				u := p.uploader()
				pointer := u.put(old, "--store", store)
				var boots atomic.Int32
				u.onWrite(1, true, func(normal http.HandlerFunc) http.HandlerFunc {
					return func(w http.ResponseWriter, r *http.Request) {
						normal(w, r)
						if got := u.boot(pointer); got != old && got != updated {
							p.Errorf("in mid-update a node got %.400q", got)
						}
						boots.Add(1)
					}
				})
				u.expectBoot(u.put(updated, "--store", store, "--overwrite"), updated)
				if boots.Load() == 0 {
					p.Error("no node booted during the update")
				}
			}
		}
	}
}

func testPutFails(p program) {
	for _, store := range stores {
		u := p.uploader()
		small, chunked := u.put(payload, "--store", store), u.put(large(store, "old"), "--store", store)
		before := u.cloud.SecretNames()
		denied := fakeaws.APIError(400, "AccessDeniedException", "no")
		for _, c := range []struct {
			content string
			from    int32
			handler func(http.HandlerFunc) http.HandlerFunc
			mention string
		}{
			{large(store, "old"), 3, answerWith(denied), "Nothing was left behind"},
			{large(store, "new"), 4, loseAnswer, "Nothing was left behind"},
			{large(store, "new"), 1, answerWith(fakeaws.APIError(400, "ValidationException", "Value 'H4sIAAAAsecret' is wrong")), "[redacted]"},
			{payload + "# new\n", 2, answerWith(denied), "use credentials that are allowed " + store + ":"},
		} {
			u.onWrite(c.from, true, c.handler)
			if printed := u.finish(u.command(c.content, "--store", store, "--overwrite"), 1, c.mention); printed != "" || !slices.Equal(u.cloud.SecretNames(), before) {
				p.Errorf("printed %q, and the store went from %q to %q", printed, before, u.cloud.SecretNames())
			}
		}
		u.expectBoot(small, payload)
		u.expectBoot(chunked, large(store, "old"))

		// What cannot be undone is named.
		u.cloud.Intercept(nil)
		u.cloud.SetPolicy(func(call fakeaws.Call) bool { return !call.IsDelete() && !strings.HasSuffix(call.Name, "3") })
		output, _ := u.command(large(store, "new"), "--store", store).CombinedOutput()
		for _, name := range u.cloud.SecretNames() {
			if !slices.Contains(before, name) && !bytes.Contains(output, []byte("\n  "+name)) {
				p.Errorf("the orphan %s is not in:\n%s", name, output)
			}
		}
	}
}

func testPutLosesAnAnswer(p program) {
	for _, store := range stores {
		u := p.uploader()
		for _, content := range []string{payload, large(store, "a")} {
			u.onWrite(1, false, loseAnswer)
			u.expectBoot(u.put(content, "--store", store), content)
		}
		// The name is taken by another payload, which a lost answer must not hide.
		u.onWrite(1, false, loseAnswer)
		u.finish(u.command(payload+"# new\n", "--store", store), 1, "already exists")
	}
}

func testPutInterrupted(p program) {
	u := p.uploader()
	cmd := u.command(large(fakeaws.SSM, "a"), "--store", "ssm")
	started := make(chan struct{})
	u.onWrite(3, true, func(http.HandlerFunc) http.HandlerFunc {
		select {
		case started <- struct{}{}:
		default:
		}
		return fakeaws.APIError(400, "ThrottlingException", "")
	})
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		p.Fatal(err)
	}
	<-started
	_ = cmd.Process.Signal(os.Interrupt)
	if err := cmd.Wait(); err == nil || !strings.Contains(output.String(), "interrupted") || len(u.cloud.SecretNames()) > 0 {
		p.Errorf("%v, with %q left:\n%s", err, u.cloud.SecretNames(), &output)
	}
}

func testPutInput(p program) {
	u := p.uploader()
	const template = "## template: jinja\r\n#cloud-config\r\nhostname: naïve\r\n"
	u.expectBoot(u.put("\ufeff\r\n \r\n"+template, "--pin"), template)
	u.expectBoot(u.put(string(fakeaws.Gzip([]byte(payload))), "--pin"), payload)
	u.cloud.TakeAPICalls()
	for content, mention := range map[string]string{
		"":                                     "is empty",
		"runcmd: []\n":                         "stdin:1: error: it has no header",
		"\n\n#cloud-config\na: b\n c: d: e\n":  "stdin:5: error: this is not valid YAML",
		"#bootseed\nparts: [{from: 'ssm:/a'}]": "it holds a pointer",
		"#!" + strings.Repeat("x", 16<<20):     "over the limit of 16 MiB",
	} {
		u.finish(u.command(content), 1, mention, "nothing was uploaded")
	}
	u.finish(u.command(payload, "--name", "a b"), 1, "pass --name")
	u.finish(u.command(payload, "--tag", "a"), 2, "KEY=VALUE")
	noise := sandbox.Noise(800000)
	u.finish(u.command(fmt.Sprintf("#!/bin/sh\n# %x\n", noise), "--store", "ssm"), 1, "at most 256", "--store secretsmanager")
	if calls := u.cloud.TakeAPICalls(); len(calls) > 0 {
		p.Errorf("bad input led to %v", calls)
	}
}

func testPutPolicy(p program) {
	const account = ":eu-west-1:123456789012:"
	for flags, want := range map[string]string{
		"":                           "[secretsmanager:GetSecretValue] arn:aws:secretsmanager" + account + "secret:a-AbCdEf",
		"--store ssm --kms-key 1234": "[ssm:GetParameter] arn:aws:ssm" + account + "parameter/a [kms:Decrypt] arn:aws:kms" + account + "key/1234",
		"large --delete --kms-key alias/k": "[secretsmanager:GetSecretValue secretsmanager:DeleteSecret] arn:aws:secretsmanager" + account +
			"secret:a.RANDOM-* [kms:Decrypt] arn:aws:kms" + account + "key/* alias/k",
		"large --store ssm --require-tag x": "[ssm:GetParameter] arn:aws:ssm" + account + "parameter/a.RANDOM/* [ec2:DescribeTags] *",
	} {
		path, content := filepath.Join(p.TempDir(), "policy.json"), payload
		flags, isLarge := strings.CutPrefix(flags, "large")
		if isLarge {
			content = large(fakeaws.SecretsManager, "a")
		}
		p.uploader().put(content, append(strings.Fields(flags), "--name", "a", "--policy", path)...)
		var policy struct {
			Statement []struct {
				Action    []string
				Resource  string
				Condition map[string]map[string]string
			}
		}
		text, _ := os.ReadFile(path)
		err := json.Unmarshal(text, &policy)
		var got []string
		for _, s := range policy.Statement {
			got = append(got, strings.TrimSpace(fmt.Sprintln(s.Action, s.Resource, s.Condition["ForAnyValue:StringEquals"]["kms:ResourceAliases"])))
		}
		if err != nil || regexp.MustCompile(`\.\w{10}`).ReplaceAllString(strings.Join(got, " "), ".RANDOM") != want {
			p.Errorf("%s: %v, got %s", flags, err, text)
		}
	}
}

func testPutProfile(p program) {
	u := p.uploader()
	profiles := p.file(fmt.Sprintf("[profile ops]\nregion=us-gov-west-1\nuse_fips_endpoint=true\naws_access_key_id=%s\naws_secret_access_key=x\naws_session_token=%s\n",
		fakeaws.AccessKeyID, fakeaws.SessionToken))
	withProfiles := func(flags ...string) *exec.Cmd {
		cmd := u.command(payload, append(flags, "--pin")...)
		cmd.Env = append(cmd.Env, "AWS_CONFIG_FILE="+profiles, "AWS_REGION=", "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=")
		return cmd
	}
	u.finish(withProfiles("--profile", "ops"), 0, "(us-gov-west-1)")
	u.finish(withProfiles("--profile", "ops", "--region", "cn-north-1"), 0, "(cn-north-1)")
	u.finish(withProfiles("--profile", "typo"), 1, "typo", "check --profile")
	u.finish(withProfiles(), 1, "pass --region")
	u.finish(withProfiles("--region", "eu-west-1"), 1, "no AWS credentials", "aws sso login")
}

func testPutOnATerminal(p program) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		p.Fatal(err)
	}
	defer master.Close()
	_ = unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)
	number, _ := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		p.Fatal(err)
	}
	u := p.uploader()
	cmd := u.command(large(fakeaws.SSM, "a"), "--store", "ssm")
	cmd.Stderr = terminal
	pointer, err := cmd.Output()
	terminal.Close()
	shown, _ := io.ReadAll(master) // ends with EIO
	piped, _ := u.command(large(fakeaws.SSM, "a"), "--store", "ssm").CombinedOutput()
	if err != nil || !bytes.HasPrefix(pointer, []byte("#bootseed\n")) || !bytes.Contains(shown, []byte("] 2/4")) || bytes.Contains(piped, []byte("\r")) {
		p.Errorf("%v; the terminal got %q, and a pipe %q", err, shown, piped)
	}
}
