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
	// Files names the descriptors that come with start, prepared and serving.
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

func (l link) send(m message, files Files) error {
	var fds []int
	for name, fd := range files {
		m.Files, fds = append(m.Files, name), append(fds, fd)
	}
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return l.Send(text, fds...)
}

func (l link) receive() (m message, files Files, err error) {
	// The keeper makes too little garbage for the collector to run, so without a pool it would grow with each message.
	buffer := bufpool.Get(maxMessageBytes)
	defer bufpool.Put(buffer)
	text, fds, err := l.Receive(*buffer)
	if err != nil {
		return m, nil, err
	}
	if err := json.Unmarshal(text, &m); err != nil || len(fds) != len(m.Files) {
		return m, nil, errors.Join(err, unix.EBADMSG)
	}
	files = Files{}
	for i, name := range m.Files {
		files[name] = fds[i]
	}
	return m, files, nil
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

func (f Files) close() {
	for _, fd := range f {
		_ = unix.Close(fd) // they were only held
	}
}
