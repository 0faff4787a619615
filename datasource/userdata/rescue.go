package userdata

import (
	"fmt"
	"strconv"
)

// Rescue returns a cloud-config that prints diagnosis and fails. It uses
// bootcmd, the one command list that runs again on a second rescue boot.
func Rescue(diagnosis string) []byte {
	// The diagnosis is an argument, never part of the script, and Go's ASCII
	// quoting is also valid as a YAML double-quoted string.
	return fmt.Appendf(nil, `#cloud-config
bootcmd:
  - [sh, -c, 'printf "%%s\n" "$1" >&2; exit 1', bootseed, %s]
`, strconv.QuoteToASCII(diagnosis))
}
