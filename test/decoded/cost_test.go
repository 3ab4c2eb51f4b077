package decoded

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

func TestCostlySchemasAreReadOrRefusedWithinTheBudget(t *testing.T) {
	harness.Long(t)
	type reference struct {
		Name, Subject string
		Version       int
	}
	type answer struct {
		SchemaType, Schema string
		References         []reference
	}
	answers := map[string]answer{"/schemas/ids/1": {"PROTOBUF", strings.Repeat("message M{", 100_000) + strings.Repeat("}", 100_000), nil}}
	below, references := "long", []reference(nil)
	for i := range 500 {
		name := fmt.Sprint("R", i)
		answers["/subjects/"+name+"/versions/1"] = answer{"AVRO", fmt.Sprintf(`{"type":"record","name":%q,"fields":[{"name":"a","type":["null",%q]}]}`, name, below), references}
		below, references = name, []reference{{name, name, 1}}
	}
	answers["/schemas/ids/2"] = answer{"AVRO", strconv.Quote(below), references}
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, json.NewEncoder(w).Encode(answers[r.URL.Path]))
	}))
	defer registry.Close()
	box := harness.New(t)
	mount := box.Mount("data", "mnt", "-X", "schema.registry.url="+registry.URL)
	lines := strings.Split(box.Sh(`mkdir mnt/t; printf '\0\0\0\0\1\0\n\0\0\0\0\2\0\n' >> mnt/t/append; cat mnt/t/log.decoded`), "\n")
	assert.Contains(t, lines[0], "it nests more than 64 deep")
	assert.Contains(t, lines[1], `"value":{"a":null}`)
	assert.Regexp(t, `topicfs_memory_held_bytes\{\w+="schemas"\} [1-9]`, box.ReadFile("mnt/.topicfs/metrics"))
	peakKiB, err := strconv.Atoi(box.Sh(`awk '/^VmHWM/ { printf $2 }' /proc/$1/status`, strconv.Itoa(mount.ServerPID())))
	require.NoError(t, err)
	assert.Less(t, peakKiB, 300<<10)
}
