package keeper

import (
	"encoding/json"
	"errors"

	"golang.org/x/sys/unix"

	"topicfs/internal/base/bufpool"
	"topicfs/internal/base/ipc"
	"topicfs/internal/base/savestate"
)

// A keeper runs on while its servers are replaced by newer ones, so these messages may gain
// fields, and change in no other way.
//
//	keeper: start       server: prepared
//	keeper: proceed     server: serving, then settled
//	keeper: leave       server: refused, or else ended
//	                    server: stopping, and then ended
type message struct {
	Type string
	// files is the descriptors that come with start, prepared and serving, and Files is their names as they are sent.
	files Files
	Files []string `json:",omitempty"`
	// Start comes with start, and Error with refused and ended.
	Start Start
	Error []byte `json:",omitempty"`
}

const (
	msgStart    = "start"
	msgPrepared = "prepared"
	msgProceed  = "proceed"
	msgServing  = "serving"
	msgSettled  = "settled"
	msgLeave    = "leave"
	msgRefused  = "refused"
	msgStopping = "stopping"
	msgEnded    = "ended"
)

const maxMessageBytes = 64 << 10

// Files is descriptors by name. They are bare numbers, since Go would poll an os.File of the
// device or a socket, and so wake up for each request.
type Files map[string]int

// link is one end of the socket between a keeper and a server.
type link struct{ ipc.Link }

func (l link) send(m message) error {
	var fds []int
	for name, fd := range m.files {
		m.Files, fds = append(m.Files, name), append(fds, fd)
	}
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return l.Send(text, fds...)
}

func (l link) receive() (m message, err error) {
	// The keeper makes too little garbage for the collector to run, so without a pool it would grow with each message.
	buffer := bufpool.Get(maxMessageBytes)
	defer bufpool.Put(buffer)
	text, fds, err := l.Receive(*buffer)
	if err != nil {
		return m, err
	}
	if err := json.Unmarshal(text, &m); err != nil || len(fds) != len(m.Files) {
		return m, errors.Join(err, unix.EBADMSG)
	}
	m.files = Files{}
	for i, name := range m.Files {
		m.files[name] = fds[i]
	}
	return m, nil
}

func encodeError(err error) []byte {
	var e savestate.Encoder
	e.Codec().Error(&err)
	return e
}

func decodeError(encoded savestate.Decoder) (err error) {
	encoded.Codec().Error(&err)
	return err
}

// put closes the descriptor that had the name before.
func (f Files) put(name string, fd int) {
	if replaced, held := f[name]; held {
		_ = unix.Close(replaced) // it was only held
	}
	f[name] = fd
}

func (f Files) close() {
	for _, fd := range f {
		_ = unix.Close(fd) // they were only held
	}
}
