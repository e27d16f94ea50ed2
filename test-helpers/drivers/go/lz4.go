package main

import (
	"encoding/binary"
	"errors"

	"github.com/pierrec/lz4/v4"
)

// lz4Compressor is a gocql.Compressor: gocql 1.7's module comes with Snappy alone.
type lz4Compressor struct{}

const lengthPrefix = 4

func (lz4Compressor) Name() string {
	return "lz4"
}

func (lz4Compressor) Encode(body []byte) ([]byte, error) {
	out := make([]byte, lengthPrefix+lz4.CompressBlockBound(len(body)))
	binary.BigEndian.PutUint32(out, uint32(len(body)))
	written, err := lz4.CompressBlock(body, out[lengthPrefix:], nil)
	return out[:lengthPrefix+written], err
}

func (lz4Compressor) Decode(body []byte) ([]byte, error) {
	if len(body) < lengthPrefix {
		return nil, errors.New("an LZ4 body lacks its length")
	}
	out := make([]byte, binary.BigEndian.Uint32(body))
	if len(out) == 0 {
		return out, nil
	}
	written, err := lz4.UncompressBlock(body[lengthPrefix:], out)
	return out[:written], err
}
