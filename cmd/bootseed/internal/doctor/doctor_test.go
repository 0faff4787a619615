package doctor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bootseed/internal/cmd/bootseed/internal/doctor"
	"bootseed/internal/datasource/config"
)

const (
	python = "usr/lib/python3/dist-packages/cloudinit/"
	units  = "usr/lib/systemd/system/"
	later  = "etc/cloud/cloud.cfg.d/zz.cfg"
	absent = "(absent)"
)

// files maps a path to its content, to "-> target" for a link, or to absent.
type files map[string]string

func elf(machine byte) string {
	return "\x7fELF" + strings.Repeat("\x00", 14) + string([]byte{machine, 0})
}

// goodImage has the package's real drop-in and units.
func goodImage(t *testing.T) files {
	shipped := func(path string) string {
		text, err := os.ReadFile("../../../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	return files{
		"etc/cloud/cloud.cfg":                   "datasource_list: [ NoCloud ]\ndatasource: {Ec2: {strict_id: false}}\n",
		"etc/cloud/cloud.cfg.d/90_dpkg.cfg":     "datasource_list: [ Ec2Kubernetes ]\n",
		"etc/cloud/cloud.cfg.d/99_bootseed.cfg": shipped("packaging/99_bootseed.cfg"),
		"etc/cloud/cloud.cfg.d/zz.cfg.bak":      "datasource_list: [ None ]\n",
		"etc/cloud/cloud.cfg.d/zz_notes.cfg":    "# datasource_list: [ None ]\n",
		"etc/ssl/certs/ca-certificates.crt":     "",
		"lib":                                   "-> /usr/lib",
		"usr/bin/bootseed":                      elf(62),
		"usr/lib/systemd/systemd":               elf(62),
		python + "version.py":                   `__VERSION__ = "25.1.4"`,
		python + "sources/DataSourceEc2.py":     `"latest/api/token"`,
		units + "bootseed.service":              shipped("systemd/bootseed.service"),
		units + "bootseed.socket":               shipped("systemd/bootseed.socket"),
		units + "cloud-init-local.service":      "",

		units + "cloud-init-local.service.wants/bootseed.service":             "-> ../bootseed.service",
		units + "cloud-init-local.service.wants/bootseed.socket":              "-> ../bootseed.socket",
		"etc/systemd/system/cloud-init.target.wants/cloud-init-local.service": "-> /lib/systemd/system/cloud-init-local.service",
	}
}

func examine(t *testing.T, changes files, running bool) *doctor.Report {
	image, root := goodImage(t), t.TempDir()
	for path, content := range changes {
		image[path] = content
	}
	for path, content := range image {
		path = filepath.Join(root, path)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			err = os.Symlink(target, path)
		} else if content != absent {
			err = os.WriteFile(path, []byte(content), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	subject := doctor.Subject{Files: doctor.Tree(root), Running: running}
	subject.Config, subject.ConfigFault = config.LoadFrom(subject.Files.ReadFile, "")
	return doctor.Examine(subject)
}

// problems lists what is not OK, each of which must have a fix.
func problems(t *testing.T, report *doctor.Report) (text string) {
	for _, f := range report.Findings {
		if f.Severity != doctor.OK {
			text += fmt.Sprintf("%s %s: %s\n", f.Severity, f.Check, f.Message)
		}
		if (f.Fix == "") != (f.Severity == doctor.OK) {
			t.Errorf("wrong fix in %+v", f)
		}
	}
	if report.OK == strings.Contains("\n"+text, "\nerror ") {
		t.Errorf("ok is %v with:\n%s", report.OK, text)
	}
	return text
}

func TestGoodImageNamesTheDecidingFile(t *testing.T) {
	report := examine(t, nil, false)
	all := fmt.Sprint(report.Findings)
	for _, want := range []string{"cloud-init 25.1.4", "will use Ec2, as /etc/cloud/cloud.cfg.d/99_bootseed.cfg decides", "will ask http://127.0.0.1:169, as /etc/cloud/cloud.cfg.d/99_bootseed.cfg"} {
		if !strings.Contains(all, want) || problems(t, report) != "" {
			t.Errorf("want %q and no problem in %s", want, all)
		}
	}
}

func TestEachProblemIsFound(t *testing.T) {
	const proxyDropIn = "etc/systemd/system/cloud-init-local.service.d/proxy.conf"
	for _, c := range []struct {
		changes files
		want    string // empty: no problem
	}{
		{files{later: "datasource_list: [ Ec2Kubernetes ]\r\n"}, "error datasource: cloud-init will use Ec2Kubernetes, as /" + later},
		{files{later: "datasource_list: [ Ec2, None ] # fine\n"}, ""},
		{files{later: `"datasource_list": ["NoCloud", "Ec2"]`}, "warning datasource: cloud-init will use NoCloud, Ec2"},
		{files{later: "datasource_list:\n  - NoCloud\n"}, "error datasource: the datasource_list in /" + later},
		{files{later: "-> /srv/x", "srv/x": "datasource_list: [ None ]\n"}, "error datasource: cloud-init will use None"},
		{files{"etc/cloud/ds-identify.cfg": "datasource: Azure\n"}, "Azure, as /etc/cloud/ds-identify.cfg decides"},
		{files{"etc/default/grub": `GRUB_CMDLINE_LINUX="ds=nocloud;s=/x"`}, "nocloud, as /etc/default/grub decides"},
		{files{"etc/default/grub": `GRUB_CMDLINE_LINUX="mds=off ds=ec2" # ds=none`}, ""},
		{files{"etc/cloud/cloud.cfg.d/99_bootseed.cfg": absent}, "error url: no file sets metadata_urls"},
		{files{later: "\ufeffdatasource:\r\n  Ec2:\r\n    metadata_urls: [http://imds.test]\r\n"}, `error url: cloud-init will ask ["http://imds.test"], as /` + later},
		{files{later: "datasource: {Ec2: {max_wait: 120}}"}, "warning url: max_wait in /" + later},
		{files{later: "datasource: {Ec2: {max_wait: -1}}"}, "error url: max_wait"},
		{files{"etc/systemd/system/bootseed.socket.d/a.conf": "[Socket]\nListenStream=\nListenStream=127.0.0.1:170\n"}, "bootseed is at http://127.0.0.1:170"},
		{files{later: "a: ["}, "warning cloud-config: /" + later + " is not valid YAML"},
		{files{later: "manual_cache_clean: True"}, "sets manual_cache_clean"},

		{files{python + "sources/DataSourceEc2.py": absent}, "error cloud-init: cloud-init is not installed"},
		{files{python + "sources/DataSourceEc2.py": "", python + "version.py": `__VERSION__ = "19.3"`}, "error cloud-init: cloud-init 19.3 does not ask"},
		{files{python + "version.py": `__VERSION__ = "19.3"`}, "warning cloud-init: cloud-init 19.3 is older"},
		{files{"etc/cloud/cloud-init.disabled": ""}, "turns cloud-init off"},
		{files{"etc/systemd/system/cloud-init.target.wants/cloud-init-local.service": absent}, "cloud-init-local.service is not enabled"},
		{files{python + "feature_overrides.py": "ERROR_ON_USER_DATA_FAILURE = False\n"}, "warning patches"},
		{files{"etc/systemd/system/bootseed.socket": "-> /dev/null"}, "error units: bootseed.socket is masked"},
		{files{units + "cloud-init-local.service.wants/bootseed.service": absent}, "error units: bootseed.service is not enabled"},
		{files{"usr/lib/systemd/systemd": elf(183)}, "error binary: /usr/bin/bootseed is built for amd64, but the image is arm64"},

		{files{"etc/bootseed/config.yaml": "dedline: 1m\n"}, "error config: /etc/bootseed/config.yaml: line 1: unknown key dedline"},
		{files{"etc/bootseed/config.yaml": "ca_bundle: /etc/passwd\n"}, "ca_bundle cannot be read"},
		{files{"etc/bootseed/config.yaml": "state_dir: /srv/state\n"}, "may not write to state_dir"},
		{files{"etc/bootseed/config.yaml": "textfile: /var/lib/node_exporter/x/a.prom\n"}, ""},
		{files{"etc/ssl/certs/ca-certificates.crt": absent}, "no CA certificates"},
		{files{"etc/selinux/config": "SELINUX=enforcing\n"}, "warning selinux"},

		{files{"etc/systemd/system.conf.d/p.conf": `DefaultEnvironment="HTTP_PROXY=http://u:word@p" "no_proxy=localhost"`}, "error proxy: HTTP_PROXY in /etc/systemd/system.conf.d/p.conf"},
		{files{"etc/systemd/system.conf": `DefaultEnvironment=http_proxy=http://p "NO_PROXY=a, 127.0.0.1"`}, ""},
		{files{"etc/systemd/system.conf": "DefaultEnvironment=https_proxy=http://p\n#DefaultEnvironment=http_proxy=http://p"}, ""},
		{files{"etc/systemd/system.conf": "DefaultEnvironment=http_proxy=http://p", proxyDropIn: "Environment=no_proxy=127.0.0.0/8"}, ""},
		{files{proxyDropIn: "EnvironmentFile=-/etc/p", "etc/p": "http_proxy='http://p'\r\n"}, "error proxy: http_proxy in /etc/p"},
		{files{"etc/environment": `http_proxy="http://p"`}, "warning proxy"},

		{files{"var/lib/bootseed/instances/i-1/payload.unreadable": "x"}, "error leftovers: /var/lib/bootseed/instances/i-1 has a saved payload"},
		{files{"var/lib/bootseed/instances/i-1/machine": "x"}, "warning leftovers"},
		{files{"etc/secret-userdata.txt": "x"}, "error leftovers: /etc/secret-userdata.txt"},
		{files{"var/lib/cloud/instances/i-1/user-data.txt": "x"}, "warning leftovers: /var/lib/cloud"},
	} {
		if got := problems(t, examine(t, c.changes, false)); !strings.Contains(got, c.want) || c.want == "" && got != "" || strings.Contains(got, "word@") {
			t.Errorf("%q: want %q, got:\n%s", c.changes, c.want, got)
		}
	}
}

func TestSavedPayloadIsNormalOnAnInstance(t *testing.T) {
	if got := problems(t, examine(t, files{"var/lib/bootseed/instances/i-1/payload": "x"}, true)); !strings.HasPrefix(got, "note leftovers") {
		t.Error(got)
	}
}
