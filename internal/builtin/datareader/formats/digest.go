package formats

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"io"
	"os"
)

// Digest sums up the files that are scanned, from the bytes that a scan reads anyway.
type Digest struct {
	// files has all of a text file, and a Parquet file's start and footer.
	files hash.Hash
	// Of Parquet only some columns are read: columns has their names, and values what they hold.
	columns, values hash.Hash
	parquet         bool
}

// NewDigest returns the digest of no files.
func NewDigest() *Digest {
	return &Digest{files: sha256.New(), columns: sha256.New(), values: sha256.New()}
}

// String returns FILES, or with Parquet FILES/COLUMNS/VALUES. VALUES can be compared only where COLUMNS is equal.
func (d *Digest) String() string {
	if !d.parquet {
		return fmt.Sprintf("%x", d.files.Sum(nil))
	}
	return fmt.Sprintf("%x/%.8x/%.16x", d.files.Sum(nil), d.columns.Sum(nil), d.values.Sum(nil))
}

// Write takes in what decides the records beside the files, or stands in for those.
func (d *Digest) Write(data []byte) (int, error) { return d.files.Write(data) }

// addFooter takes a Parquet file that has been opened, and so ends with its footer's length and the magic.
func (d *Digest) addFooter(file *os.File, size int64) error {
	var tail [8]byte
	if _, err := file.ReadAt(tail[:], size-int64(len(tail))); err != nil {
		return err
	}
	d.parquet = true
	length := int64(binary.LittleEndian.Uint32(tail[:]))
	_, err := io.Copy(d.files, io.NewSectionReader(file, size-int64(len(tail))-length, length))
	return err
}
