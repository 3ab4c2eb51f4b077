package daemon

import (
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/internal/base/ipc"
	"topicfs/internal/base/settings"
	"topicfs/internal/listener"
)

// setup is all that a server needs to start. It holds the settings files' text, so that a server
// which follows a crash gets the same settings even if a file has been edited or removed.
type setup struct {
	Config
	Background bool
	Files      []settings.File
	// Paths is where a reload reads each file again, or "" for one such as a pipe that can be read only once.
	Paths []string
	TLS   listener.TLSFiles
	// Root is the owner and mode of the folder beneath the mount, which only the first server can see.
	Root engine.Access
}

func newSetup(config Config, background bool) (s setup, err error) {
	s = setup{Config: config, Background: background}
	for _, name := range config.Source.ConfigFiles {
		path, absErr := filepath.Abs(name)
		info, err := os.Stat(path)
		if absErr != nil || err != nil || !info.Mode().IsRegular() || namesADescriptor.MatchString(path) {
			path = ""
		}
		s.Paths = append(s.Paths, path)
	}
	if s.Files, err = settings.ReadFiles(config.Source.ConfigFiles...); err == nil {
		s.TLS, err = config.Listen.readTLS()
	}
	return s, err
}

var namesADescriptor = regexp.MustCompile(`^/(dev/stdin$|dev/fd/|proc/self/)`)

func (s *setup) readAgain() (err error) {
	for i, path := range s.Paths {
		if path == "" {
			continue
		}
		files, err := settings.ReadFiles(path)
		if err != nil {
			return err
		}
		s.Files[i] = files[0]
	}
	s.TLS, err = s.Listen.readTLS()
	return err
}

// save returns the descriptor of a file in memory.
func (s *setup) save() (int, error) {
	file, err := ipc.NewMemoryFile("topicfs-setup")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if err := json.NewEncoder(file).Encode(s); err != nil {
		return 0, err
	}
	return unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
}

func loadSetup(fd int) (s setup, err error) {
	file := os.NewFile(uintptr(fd), setupName)
	defer file.Close()
	err = json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(&s)
	return s, err
}
