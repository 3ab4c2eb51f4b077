package listener

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/fault"
)

// Ping asks a listener for its versions, which needs no login. An open port alone proves
// nothing, since the keeper holds it open even while no server answers.
func Ping(ctx context.Context, protocol Protocol, address Address) error {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	defer socket.Close()
	if deadline, limited := ctx.Deadline(); limited {
		_ = socket.SetDeadline(deadline) // on a closed socket, the write fails too
	}
	stream := socket
	if protocol.HasTLS() {
		// Nothing secret is sent, and a certificate rarely names the loopback address that a health check uses.
		stream = tls.Client(socket, &tls.Config{InsecureSkipVerify: true})
	}
	const correlationID = 0x70696e67
	var head struct {
		Size, CorrelationID int32
		ErrorCode           int16
	}
	request := kmsg.NewRequestFormatter(kmsg.FormatterClientID("topicfs-ping")).AppendRequest(nil, &kmsg.ApiVersionsRequest{}, correlationID)
	if _, err = stream.Write(request); err == nil {
		err = binary.Read(stream, binary.BigEndian, &head)
	}
	switch {
	case err != nil:
		return fault.Timeout.Errorf("%s does not answer: %w", address, err).Remedy("check its protocol, and see its log")
	case head.CorrelationID != correlationID || head.ErrorCode != 0:
		return fault.Invalid.Errorf("%s does not answer as Kafka does", address).Remedy("if it speaks TLS, write SSL:// before it")
	}
	_, err = io.CopyN(io.Discard, stream, int64(head.Size)-int64(binary.Size(head)-sizeBytes))
	return err
}
