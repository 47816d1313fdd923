// Package bundle pins a pipeline's code and small files. A bundle is a tar archive that holds
// each file under its absolute path on the client, and is named by its SHA-256. It is shipped
// to a cluster's workers. Workers on the client's own machine use a [Snapshot] instead.
package bundle

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
)

const (
	// MaxBytes bounds a whole bundle.
	MaxBytes = 1 << 30

	manifestName = ".callboard-manifest.json"
)

// Manifest is what the client knows of a pipeline's files, and a head cannot find out.
type Manifest struct {
	// Code has the SHA-256 of each program, source file and settings file, by its path.
	Code map[string]string `json:"code,omitempty"`
	// Private says that not everybody may read the pipeline file and its data.
	Private bool `json:"private,omitempty"`
}

func (m *Manifest) record(path string, sum []byte) {
	if m.Code == nil {
		m.Code = make(map[string]string)
	}
	m.Code[path] = hex.EncodeToString(sum)
}

// ReadManifest returns an archive's manifest, which is empty if it has none.
func ReadManifest(archive io.Reader) (manifest Manifest, _ error) {
	for reader := tar.NewReader(archive); ; {
		switch header, err := reader.Next(); {
		case errors.Is(err, io.EOF):
			return manifest, nil
		case err != nil:
			return manifest, err
		case header.Name == manifestName:
			return manifest, json.NewDecoder(reader).Decode(&manifest)
		}
	}
}

// packer writes an archive. Whatever the originals' modes, what it holds is for its owner alone.
type packer struct {
	buffer bytes.Buffer
	tar    *tar.Writer
}

func newPacker() *packer {
	p := new(packer)
	p.tar = tar.NewWriter(&p.buffer)
	return p
}

func privateMode(mode fs.FileMode) fs.FileMode {
	if mode&0o111 != 0 {
		return 0o700
	}
	return 0o600
}

func (p *packer) begin(path string, header tar.Header) error {
	header.Name = strings.TrimPrefix(path, "/")
	return p.tar.WriteHeader(&header)
}

func (p *packer) file(path string, mode fs.FileMode, content []byte) error {
	if err := p.begin(path, tar.Header{Size: int64(len(content)), Mode: int64(privateMode(mode))}); err != nil {
		return err
	}
	_, err := p.tar.Write(content)
	return err
}

// finish returns the archive and its name.
func (p *packer) finish(manifest Manifest) (archive []byte, name string, err error) {
	text, _ := json.Marshal(manifest) // cannot fail for plain fields
	if err := errors.Join(p.file(manifestName, 0, text), p.tar.Close()); err != nil {
		return nil, "", err
	}
	sum := sha256.Sum256(p.buffer.Bytes())
	return p.buffer.Bytes(), hex.EncodeToString(sum[:]), nil
}

// CheckName makes sure that name is a bundle's, and so is safe in a path.
func CheckName(name string) error {
	if sum, err := hex.DecodeString(name); err != nil || len(sum) != sha256.Size {
		return fmt.Errorf("%q is not the SHA-256 of a bundle", name)
	}
	return nil
}

// Verify lets use read the archive, and then checks it against its name.
func Verify(archive io.Reader, name string, use func(io.Reader) error) error {
	hash := sha256.New()
	hashed := io.TeeReader(io.LimitReader(archive, 2*MaxBytes), hash)
	if err := use(hashed); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, hashed); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != name {
		return errors.New("the shipped files fail their checksum")
	}
	return nil
}
