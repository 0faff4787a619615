// Package yamlfile reads the YAML that people type, strictly. Its errors give
// the line, the key and what was expected, and never quote a value, which
// could be a secret pasted in the wrong place.
package yamlfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
)

// Normalise undoes the ways of saving text that hide its first line: a
// byte-order mark, PowerShell's UTF-16, and bare carriage returns for line ends.
func Normalise(text []byte) []byte {
	text = toUTF8(text)
	if bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(text, '\r') >= 0 {
		return bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	return text
}

func toUTF8(text []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(text, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(text, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return bytes.TrimPrefix(text, []byte("\ufeff"))
	}
	units := make([]uint16, len(text)/2-1)
	for i := range units {
		units[i] = order.Uint16(text[2*i+2:])
	}
	return []byte(string(utf16.Decode(units)))
}

// Parse returns the root of the one document in text; a null node if empty.
func Parse(text []byte) (*yaml.Node, error) {
	// YAML rejects tabs even at the end of a line or on a blank one, and does
	// not take the no-break spaces of text pasted from a web page for spaces.
	var cleaned []byte
	for line := range bytes.Lines(bytes.ReplaceAll(Normalise(text), []byte("\u00a0"), []byte(" "))) {
		cleaned = append(append(cleaned, bytes.TrimRight(line, " \t\r\n")...), '\n')
	}
	root := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	decoder := yaml.NewDecoder(bytes.NewReader(cleaned))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%s (it must be valid YAML, indented with spaces)", SyntaxProblem(err))
		case isNull(document.Content[0]):
		case !isNull(root):
			return nil, Errorf(&document, "a second YAML document starts here; merge the two")
		default:
			root = document.Content[0]
		}
	}
}

// SyntaxProblem is the parser's error without what it quotes from its input,
// such as the name of an anchor.
func SyntaxProblem(err error) string {
	problem, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "yaml: "), " '")
	return problem
}

// Reader checks and stores one value. Those below take no value as absent.
type Reader func(*yaml.Node) error

// Keys maps each allowed key of a mapping to its reader.
type Keys map[string]Reader

type lineError struct {
	line    int
	problem string
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.problem) }

// Errorf returns an error at node's line.
func Errorf(node *yaml.Node, format string, args ...any) error {
	return &lineError{node.Line, fmt.Sprintf(format, args...)}
}

// Require returns an error that says what was expected, unless ok.
func Require(ok bool, expected string) error {
	if ok {
		return nil
	}
	return errors.New("must be " + expected)
}

// Fields reads a mapping. It returns the first error but reads on, so that the
// valid keys still take effect.
func Fields(node *yaml.Node, keys Keys) error {
	known := strings.Join(slices.Sorted(maps.Keys(keys)), ", ")
	if isNull(node) {
		return nil
	} else if node.Kind != yaml.MappingNode {
		return Errorf(node, "expected key: value lines with these keys: %s", known)
	}
	var first error
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], resolveAlias(pair[1])
		var err error
		switch read := keys[key.Value]; {
		case read == nil:
			err = Errorf(key, "unknown key %.40s; the keys here are %s", key.Value, known)
		case seen[key.Value]:
			err = Errorf(key, "%s is given twice; keep one", key.Value)
		default:
			err = read(value)
			if _, located := errors.AsType[*lineError](err); err != nil && !located {
				err = Errorf(key, "%s %v", key.Value, err)
			}
		}
		seen[key.Value] = true
		if first == nil {
			first = err
		}
	}
	return first
}

// List reads a sequence with each. A lone scalar counts as a list of one.
func List(each Reader) Reader {
	return func(node *yaml.Node) error {
		if isNull(node) {
			return nil
		} else if node.Kind == yaml.ScalarNode {
			return each(node)
		} else if node.Kind != yaml.SequenceNode {
			return Require(false, "a list, each entry starting with a dash")
		}
		for _, item := range node.Content {
			if err := each(resolveAlias(item)); err != nil {
				return err
			}
		}
		return nil
	}
}

// Text reads a scalar as it was typed, so that a digest of digits stays text.
func Text(store func(string) error) Reader {
	return func(node *yaml.Node) error {
		if isNull(node) {
			return nil
		} else if node.Kind != yaml.ScalarNode {
			return Require(false, "a single value")
		}
		return store(strings.TrimSpace(node.Value))
	}
}

// Int reads a decimal number, quoted or not.
func Int(store func(int) error) Reader {
	return Text(func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil {
			return Require(false, "a whole number")
		}
		return store(n)
	})
}

// Bool reads true or false, and the older spellings that cloud-config allows.
func Bool(target *bool) Reader {
	return Text(func(text string) error {
		text = strings.ToLower(text)
		*target = slices.Contains([]string{"true", "yes", "on"}, text)
		return Require(*target || slices.Contains([]string{"false", "no", "off"}, text), "true or false")
	})
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
