package socket

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"

	"github.com/natslock/natslock/protocol"
)

const (
	readBufferBytes = 2 << 10 // all that an idle connection keeps
	maxLineBytes    = protocol.MaxRequestBytes + len("\r\n")
)

// lines yields each line that is not blank, without its ending and valid until the next. A line that is
// too long is yielded as soon as that is plain, cut but still too long, and the rest of it is skipped.
func lines(r io.Reader) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		reader := bufio.NewReaderSize(r, readBufferBytes)
		for {
			line, err := readLine(reader)
			if !isBlank(line) && !yield(line) {
				return
			}
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = reader.ReadSlice('\n')
			}
			if err != nil {
				return
			}
		}
	}
}

// readLine returns bufio.ErrBufferFull with the start of a line that is too long.
func readLine(reader *bufio.Reader) ([]byte, error) {
	line, err := reader.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		line = bytes.Clone(line)
	}
	for errors.Is(err, bufio.ErrBufferFull) && len(line) < maxLineBytes {
		var more []byte
		more, err = reader.ReadSlice('\n')
		line = append(line, more...)
	}
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), err
}

func isBlank(line []byte) bool {
	return len(line) <= protocol.MaxRequestBytes && len(bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))) == 0
}
