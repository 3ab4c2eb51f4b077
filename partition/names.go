package partition

import (
	"strconv"
	"strings"
)

// FolderName is Kafka's name for a partition's folder.
func FolderName(topic string, number int) string { return topic + "-" + strconv.Itoa(number) }

// ParseFolderName is the inverse of FolderName.
func ParseFolderName(name string) (topic string, number int, ok bool) {
	cut := strings.LastIndexByte(name, '-')
	if cut < 1 {
		return "", 0, false
	}
	number, err := strconv.Atoi(name[cut+1:])
	return name[:cut], number, err == nil && FolderName(name[:cut], number) == name
}
