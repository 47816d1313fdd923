package filelist

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// These say what a folder from save_to_disk holds: a DatasetDict's splits, and a Dataset's files.
const splitsName, stateName = "dataset_dict.json", "state.json"

// Found is what a path stands for.
type Found struct {
	// Files are in the order of their records.
	Files []string
	// Lists are the files that say so.
	Lists []string
	// Split is the one that was taken, if the path has any.
	Split string
}

// Expand returns what an absolute path stands for, below root, which it leaves out of the results. It finds no files if
// nothing is there. Where a folder has several splits and none is given, only data for training has a default.
func Expand(root, path, split string, forTraining bool) (found Found, err error) {
	var saved struct {
		Splits []string
		Files  []struct{ Filename string } `json:"_data_files"`
	}
	read := func(name string) error {
		list := filepath.Join(path, name)
		text, _ := os.ReadFile(filepath.Join(root, list)) // without it, this is some other path
		if len(text) == 0 || name == stateName && !bytes.Contains(text, []byte(`"_data_files"`)) {
			return nil
		}
		found.Lists = append(found.Lists, list)
		if err := json.Unmarshal(text, &saved); err != nil {
			return fmt.Errorf("%s is damaged (%w); save the data set again", list, err)
		}
		return nil
	}
	if err := read(splitsName); err != nil {
		return found, err
	}
	if found.Lists != nil {
		if found.Split, err = ChooseSplit(saved.Splits, split, forTraining); err != nil {
			return found, fmt.Errorf("%s %w", path, err)
		}
		path = filepath.Join(path, found.Split)
	}
	if err := read(stateName); err != nil {
		return found, err
	}
	for _, file := range saved.Files {
		found.Files = append(found.Files, filepath.Join(path, filepath.Base(file.Filename)))
	}
	switch {
	case found.Files != nil:
	case found.Lists != nil:
		return found, fmt.Errorf("%s holds no saved records; save the data set again", path)
	default:
		found.Files, err = expand(root, path)
	}
	if split != "" && found.Split == "" && found.Files != nil {
		err = fmt.Errorf(`%s has no splits, so none is called %q; remove the name, as in split: "[:100]" for a range, or give it to another path alone`, path, split)
	}
	return found, err
}

// ChooseSplit returns the one that is named, or else the default. An error's text follows the data set's name.
func ChooseSplit(splits []string, named string, forTraining bool) (string, error) {
	switch choices := strings.Join(splits, ", "); {
	case len(splits) == 0:
		return "", errors.New("has no splits with records")
	case slices.Contains(splits, named):
		return named, nil
	case named != "":
		return "", fmt.Errorf("has no split %q; choose from %s", named, choices)
	case len(splits) == 1:
		return splits[0], nil
	case forTraining && slices.Contains(splits, "train"):
		return "train", nil
	default:
		other := splits[max(slices.IndexFunc(splits, func(split string) bool { return split != "train" }), 0)]
		return "", fmt.Errorf("has the splits %s; say which to read, as in `split: %s`", choices, other)
	}
}
