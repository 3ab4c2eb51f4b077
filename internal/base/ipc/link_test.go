package ipc

import (
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALinkCarriesMessagesAndFilesUntilItIsClosed(t *testing.T) {
	ours, socket, err := NewLink()
	require.NoError(t, err)
	theirs, err := OpenLink(socket)
	require.NoError(t, err)
	defer theirs.Close()
	file, err := NewMemoryFile("sent")
	require.NoError(t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte("content"), 0)
	require.NoError(t, err)
	require.NoError(t, ours.Send([]byte("one"), int(file.Fd())))
	require.NoError(t, ours.Send([]byte("two")))
	require.NoError(t, ours.Close())

	buffer := make([]byte, 100)
	message, descriptors, err := theirs.Receive(buffer)
	require.NoError(t, err)
	assert.Equal(t, "one", string(message))
	require.Len(t, descriptors, 1)
	received := os.NewFile(uintptr(descriptors[0]), "received")
	defer received.Close()
	content, err := io.ReadAll(received)
	require.NoError(t, err)
	assert.Equal(t, "content", string(content))

	message, descriptors, err = theirs.Receive(buffer)
	require.NoError(t, err)
	assert.Equal(t, "two", string(message))
	assert.Empty(t, descriptors)
	_, _, err = theirs.Receive(buffer)
	assert.ErrorIs(t, err, io.EOF)
}
