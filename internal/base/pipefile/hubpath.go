package pipefile

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const hubPrefix = "hf://datasets/"

// HubPath is data on Hugging Face's hub, spelled as its own libraries do: hf://datasets/OWNER/NAME[@REVISION][/FILES].
type HubPath struct {
	Repository string `json:"repository"`
	Revision   string `json:"revision"`
	// Files is a file, folder or pattern in the repository, or empty for the data set that it declares.
	Files string `json:"files,omitempty"`
}

var (
	hubPath = regexp.MustCompile(`^` + hubPrefix + `(\w[\w.-]*/\w[\w.-]*)(?:@(refs/(?:convert/\w+|pr/\d+)|[^/\s]+))?(?:/(.*))?$`)
	// likeHubPath also takes the address of a data set's page.
	likeHubPath = regexp.MustCompile(`^(?i:hf://+|https?://(?:www\.)?(?:huggingface|hf)\.co/)(?i:datasets?/)?([\w.-]+/[\w.-]+)`)
)

// ParseHubPath returns nil for a path that is no URL. An error's text follows the key.
func ParseHubPath(path string) (*HubPath, error) {
	if !strings.Contains(path, "://") {
		return nil, nil //nolint:nilnil // it is a file's path
	}
	parts := hubPath.FindStringSubmatch(path)
	if parts == nil {
		if like := likeHubPath.FindStringSubmatch(path); like != nil && !strings.HasPrefix(strings.ToLower(like[1]), "datasets/") && !strings.HasPrefix(path, hubPrefix) {
			return nil, fmt.Errorf("is not how data on the hub is named; write %s%s", hubPrefix, like[1])
		} else if like != nil || strings.HasPrefix(path, "hf:") {
			return nil, fmt.Errorf("is not how data on the hub is named; write %sOWNER/NAME, and then perhaps @REVISION or /FILES", hubPrefix)
		}
		return nil, fmt.Errorf("is a URL; give a path on storage that the workers can read, or %sOWNER/NAME", hubPrefix)
	}
	revision, err := url.PathUnescape(parts[2])
	hub := &HubPath{Repository: parts[1], Revision: revision, Files: strings.Trim(parts[3], "/")}
	if err != nil || slices.Contains(strings.Split(hub.Revision+"/"+hub.Files, "/"), "..") {
		return nil, errors.New("names no revision and files that the hub can have; use no .., and write a slash in a branch's name as %2F")
	}
	if hub.Revision == "" {
		hub.Revision = "main"
	}
	return hub, nil
}
