package bundle_test

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/callboard/callboard/internal/base/bundle"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyCodeAndSmallFilesAreShipped(t *testing.T) {
	client, worker := t.TempDir(), t.TempDir()
	shipped := []string{"elsewhere/helper.py", "elsewhere/package/__init__.py", "elsewhere/reward.py", "project/data/small.jsonl", "project/run.sh"}
	for _, name := range append([]string{
		"project/.env", "project/.git/config", "project/__pycache__/x.pyc", "project/env/pyvenv.cfg", "project/runs/old/.callboard/x", "project/runs/old/rows.jsonl",
		"project/big.bin", "project/token", "elsewhere/diary.txt", "elsewhere/other/module.py",
	}, shipped...) {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(client, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(client, name), []byte(name), 0o755))
	}
	check(t, os.Truncate(client+"/project/big.bin", bundle.MaxFileBytes+1))

	builder := bundle.Builder{Secrets: [][]byte{[]byte("project/token")}}
	check(t, builder.AddSmall(client+"/project"))
	check(t, builder.AddActor("python", client+"/elsewhere/reward.py"))
	archive, name, err := builder.Pack()
	check(t, err)
	check(t, bundle.Unpack(bytes.NewReader(archive), name, worker, time.Now()))

	var got []string
	check(t, filepath.WalkDir(worker, func(path string, entry fs.DirEntry, err error) error {
		if info, _ := entry.Info(); info.Mode().IsRegular() && info.Mode()&0o100 != 0 {
			got = append(got, strings.TrimPrefix(path, worker+client+"/"))
		}
		return err
	}))
	leftOut := slices.Concat(slices.Collect(maps.Values(builder.LeftOut()))...)
	slices.Sort(leftOut)
	if !slices.Equal(got, shipped) || strings.ReplaceAll(strings.Join(leftOut, " "), client+"/project/", "") != ".env .git big.bin env runs/old token" {
		t.Errorf("shipped %q, and reported %q as left out", got, leftOut)
	}

	for _, linked := range []string{"/project/big.bin", "/project/runs/old"} {
		if target, _ := os.Readlink(worker + client + linked); target != client+linked {
			t.Errorf("%s leads to %q", linked, target)
		}
	}

	archive[bytes.LastIndex(archive, []byte("project/run.sh"))] ^= 1
	if err := bundle.Unpack(bytes.NewReader(archive), name, t.TempDir(), time.Now()); err == nil || !strings.Contains(err.Error(), "checksum") {
		t.Errorf("a damaged archive gave %v", err)
	}
}

func TestAnArchiveStaysInsideItsFolder(t *testing.T) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	check(t, writer.WriteHeader(&tar.Header{Name: "../outside", Mode: 0o644}))
	check(t, writer.Close())
	dir := filepath.Join(t.TempDir(), "inside")
	check(t, os.Mkdir(dir, 0o755))
	err := bundle.Unpack(&archive, strings.Repeat("0", 64), dir, time.Now())
	if _, absent := os.Stat(dir + "/../outside"); err == nil || absent == nil {
		t.Errorf("unpacking gave %v", err)
	}
}

func TestADatasetOfManySmallFilesIsOnlyLinkedTo(t *testing.T) {
	client := t.TempDir()
	var shards []string
	for _, name := range "abcdefghijklmnopq" {
		shards = append(shards, filepath.Join(client, string(name)))
		check(t, os.WriteFile(shards[len(shards)-1], nil, 0o644))
	}
	shipped := func() bool {
		var builder bundle.Builder
		builder.AddData(shards)
		archive, name, err := builder.Pack()
		check(t, err)
		worker := t.TempDir()
		check(t, bundle.Unpack(bytes.NewReader(archive), name, worker, time.Now()))
		info, err := os.Lstat(worker + shards[0])
		check(t, err)
		return info.Mode().IsRegular()
	}
	if !shipped() {
		t.Error("a small dataset was not shipped")
	}
	for _, shard := range shards {
		check(t, os.Truncate(shard, bundle.MaxFileBytes))
	}
	if shipped() {
		t.Error("a large dataset was shipped")
	}
}
