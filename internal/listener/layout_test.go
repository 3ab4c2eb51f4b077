package listener

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fill gives every array two elements, and every string and blob three bytes.
func fill(v reflect.Value) {
	switch v.Kind() { //nolint:exhaustive // numbers stay 0
	case reflect.String:
		v.SetString("abc")
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(v.Index(0))
		fill(v.Index(1))
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				fill(field)
			}
		}
	}
}

// elements counts those of all arrays but blobs.
func elements(v reflect.Value) (count int) {
	if v.Kind() == reflect.Struct {
		for _, field := range v.Fields() {
			count += elements(field)
		}
	}
	if v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8 {
		for _, element := range v.Seq2() {
			count += 1 + elements(element)
		}
	}
	return count
}

func handlersByKey() map[int16]handler {
	byKey := map[int16]handler{}
	for _, h := range handlers() {
		if h.layout != nil {
			byKey[h.ApiKey] = h
		}
	}
	return byKey
}

func (h handler) count(request kmsg.Request, body []byte) *counter {
	c := &counter{Reader: kbin.Reader{Src: body}, version: request.GetVersion(), flexible: request.IsFlexible()}
	h.layout(c)
	return c
}

func TestEveryLayoutIsWhatKmsgEncodes(t *testing.T) {
	for key, h := range handlersByKey() {
		for version := h.MinVersion; version <= h.MaxVersion; version++ {
			sent, decoded := kmsg.RequestForKey(key), kmsg.RequestForKey(key)
			fill(reflect.ValueOf(sent).Elem())
			if fetch, ok := sent.(*kmsg.FetchRequest); ok { // its tagged fields would count too
				fetch.ClusterID = nil
				for _, topic := range fetch.Topics {
					topic.Partitions[0], topic.Partitions[1] = kmsg.NewFetchRequestTopicPartition(), kmsg.NewFetchRequestTopicPartition()
				}
			}
			sent.SetVersion(version)
			decoded.SetVersion(version)
			body := sent.AppendTo(nil)
			assert.NoError(t, decoded.ReadFrom(body))

			counted := h.count(decoded, body)
			assert.True(t, counted.Ok() && len(counted.Src) == 0, "%s version %d", kmsg.NameForKey(key), version)
			assert.Equal(t, elements(reflect.ValueOf(decoded).Elem()), counted.entries, "%s version %d", kmsg.NameForKey(key), version)
		}
	}
}

// FuzzLayout holds kmsg to making no more than was counted, whatever the bytes.
func FuzzLayout(f *testing.F) {
	byKey := handlersByKey()
	for key, h := range byKey {
		request := kmsg.RequestForKey(key)
		fill(reflect.ValueOf(request).Elem())
		request.SetVersion(h.MaxVersion)
		f.Add(key, h.MaxVersion, request.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, key, version int16, body []byte) {
		h, offered := byKey[key]
		if !offered || version < h.MinVersion || version > h.MaxVersion {
			return
		}
		request := kmsg.RequestForKey(key)
		request.SetVersion(version)
		if counted := h.count(request, body); counted.Ok() && counted.entries <= maxEntries {
			_ = request.ReadFrom(body) // what it has made before a failure counts too
			assert.LessOrEqual(t, elements(reflect.ValueOf(request).Elem()), counted.entries)
		}
	})
}
