package suggest

import (
	"fmt"
	"strings"
)

// Some lists names for a message, and counts those past the twentieth.
func Some(names []string) string {
	const shown = 20
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
