package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
)

var (
	errOverLimit   = errors.New("over the size limit")
	errDamagedGzip = errors.New("damaged gzip stream")
)

func isGzip(data []byte) bool { return bytes.HasPrefix(data, []byte{0x1f, 0x8b}) }

func dropBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

// unwrap removes layers of gzip and base64. With errDamagedGzip it also
// returns as much as could be read.
func unwrap(data []byte, limit int) ([]byte, error) {
	const maxLayers = 4 // a gzip file can contain itself
	for range maxLayers {
		if isGzip(data) {
			var err error
			if data, err = gunzip(data, limit); err != nil {
				return data, err
			}
		} else if decoded, ok := decodeBase64(data); ok {
			data = decoded
		} else {
			break
		}
	}
	if len(data) > limit {
		return nil, errOverLimit
	}
	return data, nil
}

// gunzip inflates twice, first only to measure, so that a bomb costs no memory.
func gunzip(data []byte, limit int) ([]byte, error) {
	size, err := inflate(io.Discard, data, int64(limit)+1)
	if size > int64(limit) {
		return nil, errOverLimit
	}
	out := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, _ = inflate(out, data, size) // ends as the first pass did
	if err != nil {
		return out.Bytes(), errDamagedGzip
	}
	return out.Bytes(), nil
}

func inflate(dst io.Writer, data []byte, limit int64) (int64, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return 0, err
	}
	return io.Copy(dst, io.LimitReader(reader, limit))
}

// decodeBase64 accepts wrapped lines and missing padding. Nothing that
// cloud-init knows is mistaken for base64: its headers hold '#' or ':'.
func decodeBase64(data []byte) ([]byte, bool) {
	text := bytes.TrimRight(bytes.TrimSpace(dropBOM(data)), "=\r\n")
	if len(text) == 0 || bytes.ContainsAny(text, "#:") {
		return nil, false
	}
	decoded, err := base64.RawStdEncoding.AppendDecode(nil, text)
	return decoded, err == nil
}
