package consume

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"slices"
)

// maxPrintedInMemory holds what a usual command makes of a full batch. Those that run at once share it, and the rest goes to a file.
const maxPrintedInMemory = 2 * outputBatchBytes

// printed is what a command has written to its standard output. It is kept until
// its commit, since a server that is replaced meanwhile forgets what was staged.
type printed struct {
	maxChunks int
	size      int
	chunks    [][]byte // all full but the last
	rest      *os.File // nil unless there is more
	// early, unless nil, has been given the first so many chunks.
	early  *stage
	staged int
}

// reset keeps the buffers for the next batch.
func (p *printed) reset() {
	if p.rest != nil {
		_ = p.rest.Close() // it has no name
	}
	if p.early != nil {
		p.early.close()
	}
	*p = printed{maxChunks: p.maxChunks, chunks: p.chunks[:0]}
}

// readFrom reads to the end. It calls full after each chunk that it has filled.
func (p *printed) readFrom(pipe io.Reader, full func()) (err error) {
	for len(p.chunks) < p.maxChunks {
		p.chunks = slices.Grow(p.chunks, 1)[:len(p.chunks)+1]
		chunk := &p.chunks[len(p.chunks)-1]
		*chunk = slices.Grow((*chunk)[:0], copyBytes)
		n, err := io.ReadFull(pipe, (*chunk)[:copyBytes])
		if *chunk, p.size = (*chunk)[:n], p.size+n; err == io.EOF || err == io.ErrUnexpectedEOF {
			return nil
		} else if err != nil {
			return err
		}
		full()
	}
	if p.rest, err = unnamedFile(); err != nil {
		return err
	}
	more, err := io.Copy(p.rest, pipe)
	if p.size += int(more); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return errSpool(err)
	}
	return err
}

// stageEarly stages the chunks so far while the command prints the next. Any error waits in the stage.
func (p *printed) stageEarly(to *destination, from files) {
	if p.early == nil {
		p.early = to.stage(from)
	}
	for ; p.staged < len(p.chunks); p.staged++ {
		p.early.write(bytes.NewReader(p.chunks[p.staged]), nil)
	}
}

// stageAll gives the caller a stage with all of the text. A second call stages it anew.
func (p *printed) stageAll(to *destination, from files) *stage {
	p.stageEarly(to, from)
	all := p.early
	if p.rest != nil {
		all.write(io.NewSectionReader(p.rest, 0, math.MaxInt64), make([]byte, copyBytes))
	}
	p.early, p.staged = nil, 0
	return all
}
