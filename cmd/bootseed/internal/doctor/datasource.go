package doctor

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"bootseed/internal/datasource/config"
)

const (
	dropIn    = "/etc/cloud/cloud.cfg.d/99_bootseed.cfg"
	reinstall = "install or reinstall the bootseed package"
)

// cloudConfig is one of cloud-init's system configuration files.
type cloudConfig struct {
	path, text string
	root       *yaml.Node
}

// cloudConfigs are in cloud-init's order, in which the last wins.
type cloudConfigs []cloudConfig

func (s Subject) readCloudConfig(c check) (files cloudConfigs) {
	for _, path := range s.Files.glob("/etc/cloud/cloud.cfg", "/etc/cloud/cloud.cfg.d/*.cfg") {
		text, err := s.Files.ReadFile(path)
		var document yaml.Node
		if err != nil {
			c.add(Warning, "cannot read "+path+", so its settings are not taken into account", "run doctor with sudo")
		} else if yaml.Unmarshal(text, &document) != nil && !strings.HasPrefix(string(text), "## template:") {
			c.add(Warning, path+" is not valid YAML, so cloud-init skips it", "correct or remove that file")
		}
		file := cloudConfig{path: path, text: string(text)}
		if len(document.Content) > 0 {
			file.root = document.Content[0]
		}
		files = append(files, file)
	}
	if path, value := files.lookup("manual_cache_clean"); value != nil && strings.EqualFold(value.Value, "true") {
		c.add(Warning, path+" sets manual_cache_clean, so a copy of a booted disk keeps the old instance's identity", "remove that setting")
	}
	return files
}

// lookup returns the last file to set a nested key, and its value there.
func (files cloudConfigs) lookup(keys ...string) (path string, value *yaml.Node) {
	for _, file := range slices.Backward(files) {
		value = file.root
		for _, key := range keys {
			value = child(value, key)
		}
		if value != nil {
			return file.path, value
		}
	}
	return "", nil
}

func child(mapping *yaml.Node, key string) (value *yaml.Node) {
	if mapping == nil || mapping.Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			value = pair[1]
		}
	}
	return value
}

func items(list *yaml.Node) (values []string) {
	_ = list.Decode(&values) // anything but a list of text counts as empty
	return values
}

var (
	listLine     = regexp.MustCompile(`(?m)datasource_list["']*[ \t]*:(.*)$`)
	forcedSource = regexp.MustCompile(`(?m)^\s*datasource\s*:\s*["']?([\w-]+)`)
	listItem     = regexp.MustCompile(`[\w-]+`)
)

// datasources follows ds-identify, whose choice beats the configuration. It
// reads with grep, so it sees only a list that is on one line.
func (s Subject) datasources(files cloudConfigs) (list []string, decidedBy string) {
	if file, match := s.kernelArgument(dsArgument); file != "" {
		return match[1:], file
	}
	const identifyConfig = "/etc/cloud/ds-identify.cfg"
	if match := forcedSource.FindStringSubmatch(s.Files.text(identifyConfig)); match != nil {
		return match[1:], identifyConfig
	}
	for _, file := range files {
		for _, match := range listLine.FindAllStringSubmatch(withoutComments(file.text), -1) {
			list, decidedBy = listItem.FindAllString(match[1], -1), file.path
		}
	}
	return list, decidedBy
}

func (s Subject) checkDatasource(c check, files cloudConfigs) {
	list, decidedBy := s.datasources(files)
	fix := "remove the datasource setting from " + decidedBy
	if !s.Files.exists(dropIn) || decidedBy == dropIn {
		fix = reinstall
	}
	others := slices.DeleteFunc(slices.Clone(list), func(name string) bool { return name == "None" || strings.EqualFold(name, "Ec2") })
	uses := fmt.Sprintf("cloud-init will use %s, as %s decides", strings.Join(list, ", "), decidedBy)
	switch {
	case decidedBy == "":
		c.add(Error, "no file sets datasource_list, so cloud-init will guess", fix)
	case len(list) == 0:
		c.add(Warning, decidedBy+" has a datasource_list that is not on one line, so ds-identify will guess", fix)
		if path, value := files.lookup("datasource_list"); value != nil && !slices.Contains(items(value), "Ec2") {
			c.add(Error, "the datasource_list in "+path+" leaves out Ec2", fix)
		}
	case !strings.EqualFold(list[0], "Ec2") && (list[0] == "None" || strings.HasPrefix(list[0], "Ec2") || !slices.Contains(list, "Ec2")):
		c.add(Error, uses+", and so will not ask bootseed", fix)
	case len(others) > 0:
		c.add(Warning, uses+", and so may boot without bootseed", fix)
	default:
		c.passed("%s", uses)
	}
}

func (s Subject) checkURL(c check, files cloudConfigs) {
	want := "http://" + s.socketAddress()
	path, value := files.lookup("datasource", "Ec2", "metadata_urls")
	if value == nil {
		c.add(Error, "no file sets metadata_urls, so cloud-init will ask the real IMDS and not bootseed", reinstall)
		return
	}
	urls := items(value)
	if len(urls) != 1 || strings.TrimSuffix(urls[0], "/") != want {
		fix := "remove metadata_urls from " + path
		if path == dropIn {
			fix = "undo the change to " + dropIn + " or to bootseed.socket"
		}
		c.add(Error, fmt.Sprintf("cloud-init will ask %q, as %s decides, but bootseed is at %s and must be the only one", urls, path, want), fix)
	}
	for _, key := range []string{"timeout", "max_wait"} {
		path, value := files.lookup("datasource", "Ec2", key)
		if value == nil {
			c.add(Warning, "no file sets "+key+", so cloud-init may give up before bootseed's deadline", reinstall)
		} else if seconds, _ := strconv.ParseFloat(value.Value, 64); seconds <= 0 && key == "max_wait" {
			c.add(Error, "max_wait in "+path+" turns the Ec2 datasource off", "remove it from that file")
		} else if seconds <= s.Config.Deadline.Seconds() {
			c.add(Warning, fmt.Sprintf("%s in %s is not above bootseed's deadline of %v, so a failed boot would get no rescue", key, path, s.Config.Deadline), "remove it from that file")
		}
	}
	c.passed("cloud-init will ask %s, as %s decides", want, path)
}

func (s Subject) socketAddress() string {
	address := config.Default().Listen
	for _, setting := range s.unitSettings("bootseed.socket", "ListenStream") {
		if _, err := netip.ParseAddrPort(setting.value); err == nil {
			address = setting.value
		}
	}
	return address
}
